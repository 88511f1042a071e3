# The fixed point that a run's id is measured from. These are not the defaults, and they never change.
# A setting that is added later goes here with the value that gives the behaviour from before it.
subwords: {merges: 10000, joint: true}
model:
  width: 128
  ffn: 256
  ffn_init: kaiming
  heads: 4
  encoder_layers: 4
  decoder_layers: 4
  dropout: 0.3
  token_dropout: 0
  feature_dropout: 0
  pre_norm: false
pretrained:
  model: null
  encoder: null
  decoder: null
  revision: null
  lora_rank: 0
  frozen: false
  gradient_checkpointing: false
  source_code: null
  target_code: null
  prefix: null
loss:
  label_smoothing: 0.1
  second_pass: none
  kl: 0
  ot: 0
  itc: 0
  ot_solver: sinkhorn
  ot_entropy: 0.1
  ot_spread: 0
  itc_temperature: 0.07
vision:
  encoder: open_clip:ViT-L-14-quickgelu/openai
  pooled: false
  grid: null
  images: real
  features: {}
  permuted: false
  random_weights: false
imagine:
  generator: sdxl
  model: null
  refiner: null
  steps: null
  size: null
  guidance: null
  split: 0.5
  seed: 0
  folder: null
  retriever: null
  prompts: null
gate: {kind: clip, gamma: 0.4, epsilon: 0.1, encoder: "open_clip:ViT-L-14-quickgelu/openai", pooled: false}
train:
  tokens_per_update: 8192
  batch_tokens: 4096
  batch_sentences: null
  init_from: null
  max_updates: 8000
  max_epochs: null
  optimizer: adam
  lr: 0.005
  warmup: 2000
  schedule: inverse_sqrt
  weight_decay: 0
  subword_dropout: 0
  clip_norm: 0
  patience: 10
  validate_every: null
  average: 10
  ema: 0
  precision: null
evaluate:
  {beam: 5, length_penalty: 1, guidance: 1, metrics: [bleu, chrf], tokenizer: null, shuffles: 1, probes: [], words: []}
fusions:
  easy2hard: {local_step: true, global_step: true, form: released}
  imco: {resampler: true, blocks: 6, queries: 32, width: 768, join: gated}
  zerommt: {hidden_words: 0.25}
