fusion: {module: mm_self_attention}
vision: {encoder: microsoft/resnet-101}
