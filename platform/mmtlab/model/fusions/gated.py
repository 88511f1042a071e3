"""Gated Fusion: F + σ(W[F; v])·v, with v the pooled image."""

import torch
from torch import Tensor

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.interfaces import Memory
from mmtlab.model.kernels import Linear
from mmtlab.vision.pictures import Images


class Gated(Fusion):
    thread_safe = True

    def __init__(self, settings: Section, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, shape.width, shape.dropout)
        self.gate = Linear(2 * shape.width, shape.width)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        image = self.project(images.mixed.mean(1, keepdim=True)).expand_as(text)
        gate = self.gate(torch.cat([text, image], -1)).sigmoid()
        return Memory(text + gate * image, mask, gate=gate)
