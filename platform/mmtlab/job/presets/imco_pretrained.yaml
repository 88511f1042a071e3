base: imco.yaml
pretrained:
  encoder: facebook/mbart-large-50
  decoder: Qwen/Qwen2.5-0.5B
  gradient_checkpointing: true
model: {dropout: 0.1}
train:
  tokens_per_update: 2048
  batch_sentences: 8
  max_epochs: 5
  max_updates: 1000000
  lr: 1e-5
  warmup: 0.1
  schedule: linear
  clip_norm: 1
  average: 1
  checkpoint_seconds: 600
