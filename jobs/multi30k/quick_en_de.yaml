# For a GPU: about a minute from text files to scores, with --inline. docs/results.md has its scores.
base: en_de.yaml
seed: 1
model: {dropout: 0.25}
train:
  batch_tokens: 8192
  warmup: 800
  schedule: linear
  weight_decay: 0.05
  max_updates: 5000
  ema: 0.999
  average: 1
  patience: null
  validate_every: 1000
