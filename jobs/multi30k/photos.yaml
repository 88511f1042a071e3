# Does the photograph help when the source is cut to two words? Small enough for two CPU cores.
# It uses whichever rows have a photograph, so its scores are not comparable with published ones.
base: en_de.yaml
method: [transformer, gated, easy2hard, imco]
seed: [1, 2, 3]
controls: [text_only, permuted]
data:
  images: [~/data/flickr30k-images]
  missing_images: drop
  mask: {keep_first: 2}
vision: {encoder: google/siglip-base-patch16-224, pooled: false, grid: 3}
imagine: {generator: retrieval}
gate: {encoder: google/siglip-base-patch16-224}
subwords: {merges: 1500, joint: false}
# The other settings were tuned with xavier, so it stays.
model: {encoder_layers: 1, decoder_layers: 2, dropout: 0.1, feature_dropout: 0.2, ffn_init: xavier, pre_norm: true}
train:
  tokens_per_update: 1024
  batch_tokens: 1024
  lr: 0.005
  warmup: 80
  schedule: linear
  weight_decay: 0.1
  max_updates: 1400
  validate_every: 200
  average: 1
  cpus: 1  # two runs at once get more out of two cores than one run on both
evaluate: {shuffles: 3}
variants:
  easy2hard: {train: {patience: 10}}  # as the others have, so that they share one text-only control
  imco:  # from a sweep; a photograph retrieved from two words says nothing new, so it must win by a wide margin
    fusion: {resampler: false, width: 128}  # nine patches need no summary, and did better without one
    loss: {kl: 0.02}
    gate: {gamma: 200, epsilon: 0.1}
