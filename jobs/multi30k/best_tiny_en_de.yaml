# The strongest recipe that we know of at Transformer-Tiny's size. Not yet run with mmtlab: see docs/results.md.
base: best_en_de.yaml
model: {width: 128, ffn: 256, pre_norm: false, dropout: 0.25}
loss: {kl: 1.5}
train: {lr: 0.005, warmup: 2000, weight_decay: 0.05, max_updates: 14000}
