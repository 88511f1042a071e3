# The text-only recipe with the best validation BLEU, and that of models/multi30k-en-de. docs/results.md has its scores.
# It states no fusion, so it suits any method: add method=gated, for example.
base: en_de.yaml
subwords: {merges: 10000, joint: true}
model: {width: 256, ffn: 1024, dropout: 0.3}
loss: {second_pass: dropout, kl: 2.5}
train:
  tokens_per_update: 8192
  batch_tokens: 8192
  lr: 0.002
  warmup: 2000
  schedule: linear
  weight_decay: 0.2
  max_updates: 10000
  ema: 0.999
  average: 1
  patience: null
  validate_every: 1000
evaluate: {length_penalty: 2}
variants:  # these two have a second pass of their own
  imco: {loss: {second_pass: text}}
  sammt: {loss: {second_pass: drawn}}
