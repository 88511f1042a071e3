# For any method. The warm-up is a share of the updates, so it suits a job of any length.
train.lr: {low: 0.001, high: 0.01, log: true}
model.dropout: {low: 0.1, high: 0.4}
train.warmup: {low: 0.03, high: 0.25}
