fusion: {module: easy2hard}
vision: {encoder: microsoft/resnet-101}
subwords: {merges: 6000, joint: false}
train: {tokens_per_update: 16384, lr: 0.008, weight_decay: 0.1, patience: 15, average: 15}
by_target:
  fr: {train: {lr: 0.006}, loss: {label_smoothing: 0.2}}
  cs: {train: {lr: 0.005}, loss: {label_smoothing: 0.2}}
