# What replaces a preset's from-scratch recipe when a job names a pre-trained backbone.
model: {dropout: 0.1}
train:
  tokens_per_update: 2048
  batch_tokens: 2048
  max_updates: 2000
  lr: 1e-4
  warmup: 0.05
  schedule: linear
  weight_decay: 0
  clip_norm: 1
  average: 1
  checkpoint_seconds: 300
# Adapters and a fusion start from nothing, so without the published weights to protect the rate can be higher.
base_kept: {train: {lr: 1e-3}}
