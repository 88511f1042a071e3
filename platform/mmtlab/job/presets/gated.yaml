fusion: {module: gated}
vision: {encoder: microsoft/resnet-50, pooled: true}
