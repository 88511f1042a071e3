# ImCo's ablations with only colours and people masked, where a retrieved photograph is a fair stand-in for a drawn one.
base: photos.yaml
method: [imco, no_gate, no_ot, no_contemplation, real_only]
controls: []
data:
  mask: {keep_first: null, colors: true, people: true}
imagine: {retriever: google/siglip-base-patch16-224}
fusion: {resampler: false, width: 128}
train: {max_updates: 500, validate_every: 100}
loss: {kl: 0.02}
gate: {gamma: 200, epsilon: 0.1}
variants:
  imco: {controls: [text_only, permuted]}
  no_gate: {preset: imco, gate: fixed}
  no_ot: {preset: imco, loss: {ot: 0}}
  no_contemplation: {preset: imco, loss: {second_pass: none, itc: 0}}
  real_only: {preset: imco, vision: {images: real}}
