# For two CPU cores: sized for 15 minutes from text files, with --inline. docs/results.md has its scores.
base: en_de.yaml
seed: 1
subwords: {merges: 4000, joint: true}  # the output layer is otherwise half of the work
model: {encoder_layers: 3, decoder_layers: 3, dropout: 0.1}
train:
  optimizer: muon
  tokens_per_update: 4096
  lr: 0.008
  warmup: 150
  schedule: linear
  weight_decay: 0.3
  max_updates: 2400
  ema: 0.99
  average: 1
  patience: null
  validate_every: 1200
evaluate: {length_penalty: 1.5}  # at 1 the translations are too short
