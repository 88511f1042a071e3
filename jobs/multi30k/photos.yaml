# Does the photograph help when the source is cut to two words? Small enough for two CPU cores.
# It uses whichever rows have a photograph, so its scores are not comparable with published ones.
base: en_de.yaml
method: [transformer, gated, easy2hard, imco]
seed: 1
data:
  missing_images: drop
  mask: {keep_first: 2}
vision: {encoder: microsoft/resnet-50}
imagine: {generator: retrieval}
gate: fixed
subwords: {merges: 2000, joint: true}
model: {encoder_layers: 2, decoder_layers: 2, dropout: 0.2, feature_dropout: 0.5, ffn_init: xavier}
train:
  tokens_per_update: 2048
  batch_tokens: 2048
  lr: 0.004
  warmup: 150
  schedule: linear
  weight_decay: 0.1
  max_updates: 1000
  validate_every: 100
  average: 3
  cpus: 1  # two runs at once get more out of two cores than one run on both
evaluate: {shuffles: 5}
variants:
  imco:
    fusion: {blocks: 1, queries: 8, width: 128}
