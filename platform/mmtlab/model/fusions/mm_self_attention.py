"""Multimodal self-attention: text and image positions are queries; only text gives keys and values."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.interfaces import Memory
from mmtlab.model.layers import EncoderLayer
from mmtlab.vision.pictures import Images


class MultimodalSelfAttention(Fusion):
    thread_safe = True

    def __init__(self, settings: Section, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, shape.width, shape.dropout)
        self.layer = EncoderLayer(shape)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        patches = self.project(images.mixed)
        return Memory(self.layer(torch.cat([text, patches], 1), mask), pad(mask, (0, patches.shape[1]), value=True))
