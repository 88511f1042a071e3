# Drawn scenes whose English noun has two senses. Copy this file to try other settings.
method: [transformer, easy2hard, imco]
seed: [1, 2, 3]
controls: [text_only]  # Easy2Hard's is the transformer itself; ImCo's keeps its second pass
data:
  corpus: table
  train: corpus/train.tsv
  valid: corpus/valid.tsv
  test: {test: corpus/test.tsv}
  images: corpus/images
  source: en
  target: de
vision: {encoder: ./clip}
imagine: {generator: retrieval}
# A retrieved picture has the wrong sense half the time, so it must beat the real one by ε to count.
gate: {encoder: ./clip, gamma: 10, epsilon: 0.3}
subwords: {merges: 300, joint: true}
model: {width: 64, ffn: 128, encoder_layers: 1, decoder_layers: 1, dropout: 0.05, pre_norm: true}
train:
  tokens_per_update: 768
  batch_tokens: 768
  max_updates: 300
  lr: 0.005
  warmup: 50
  schedule: linear
  weight_decay: 0
  validate_every: 50
  patience: null
  average: 2
evaluate: {words: [bat, bow, crane, glass]}
variants:
  imco:
    fusion: {blocks: 1, queries: 4, width: 64}
    train: {max_updates: 200, lr: 0.008}
