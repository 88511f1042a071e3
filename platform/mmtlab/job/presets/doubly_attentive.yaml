fusion: {module: doubly_attentive}
vision: {encoder: microsoft/resnet-101}
