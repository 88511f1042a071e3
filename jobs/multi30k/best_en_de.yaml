# The strongest text-only recipe that we know of. Not yet run with mmtlab: see docs/results.md.
# It states no fusion, so it suits any method: add method=gated, for example.
base: en_de.yaml
subwords: {merges: 10000, joint: true}
model: {width: 256, ffn: 1024, pre_norm: true, dropout: 0.35}
loss: {second_pass: dropout, kl: 2.5}
train:
  tokens_per_update: 8192
  batch_tokens: 8192
  lr: 0.003
  warmup: 1000
  schedule: linear
  weight_decay: 0.1
  max_updates: 10000
  ema: 0.999
  average: 1
  patience: null
  validate_every: 500
variants:  # these two have a second pass of their own
  imco: {loss: {second_pass: text}}
  sammt: {loss: {second_pass: drawn}}
