"""ImCo's Imagination: the real and the drawn image, mixed, resampled and joined to the text."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from mmtlab.job.fields import Count, Section
from mmtlab.job.settings import Model
from mmtlab.model.interfaces import Fusion, ImageProjection, Memory
from mmtlab.model.kernels import Dropout, Linear
from mmtlab.model.layers import Attention
from mmtlab.model.resampler import Resampler
from mmtlab.vision.pictures import Images


class ImCo(Fusion):
    thread_safe = True
    supports = ("ot", "itc")

    class Settings(Section):
        resampler: bool = True
        """Without it, the text attends to the mixed patches."""
        blocks: Count = 6
        """The resampler's blocks."""
        queries: Count = 32
        """Its queries."""
        width: Annotated[int, Field(gt=0, multiple_of=8)] = 768
        """Its width, which is also that of the projection where OT acts."""

    def __init__(self, settings: Settings, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, settings.width)  # shared by both images
        self.resampler = Resampler(settings.width, 8, settings.blocks, settings.queries) if settings.resampler else None
        self.to_text = Linear(settings.width, shape.width)
        self.dropout = Dropout(shape.dropout)
        self.attention = Attention(shape.width, shape.heads, reads_image=not settings.resampler)
        self.gate = Linear(2 * shape.width, shape.width)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        images = images.mapped(self.project)
        latents = self.to_text(self.resampler(images.mixed) if self.resampler else images.mixed)  # equation 8
        attended = self.attention(text, self.dropout(latents))
        gate = self.gate(torch.cat([text, attended], -1)).sigmoid()
        return Memory(text + gate * attended, mask, summary=latents.mean(1), pair=images.pair, gate=gate)
