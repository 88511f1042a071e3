# The model with which docs/performance.md times translating. It stays the same when the recipes change.
base: ../jobs/multi30k/en_de.yaml
seed: 1
subwords: {merges: 4000, joint: true}
model: {decoder_layers: 2, pre_norm: true, dropout: 0.15}
train:
  tokens_per_update: 4096
  lr: 0.007
  warmup: 300
  schedule: linear
  weight_decay: 0.1
  max_updates: 2700
  ema: 0.995
  average: 1
  patience: null
  validate_every: 900
