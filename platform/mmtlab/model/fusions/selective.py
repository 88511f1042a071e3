"""Selective Attention: (1 − g)·F + g·A, with A one-head attention from F to the patches."""

import torch
from torch import Tensor

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.interfaces import Memory
from mmtlab.model.kernels import Linear
from mmtlab.model.layers import OneHeadAttention
from mmtlab.vision.pictures import Images


class Selective(Fusion):
    thread_safe = True

    def __init__(self, settings: Section, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, shape.width, shape.dropout)
        self.attention = OneHeadAttention(shape.width, reads_image=True)
        self.gate = Linear(2 * shape.width, shape.width)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        attended = self.attention(text, self.project(images.mixed))
        gate = self.gate(torch.cat([attended, text], -1)).sigmoid()
        return Memory((1 - gate) * text + gate * attended, mask, gate=gate)
