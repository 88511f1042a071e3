"""Easy2Hard: a local step aligns words with regions, and a global step gates each word."""

from typing import Literal

import torch
from torch import Tensor, nn

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.interfaces import Fusion, ImageProjection, Memory
from mmtlab.model.kernels import Linear
from mmtlab.model.layers import Attention
from mmtlab.vision.pictures import Images


class Easy2Hard(Fusion):
    thread_safe = True

    class Settings(Section):
        local_step: bool = True
        """Without it, H is the mean of V."""
        global_step: bool = True
        """Without it, the decoder attends to [F; H]."""
        form: Literal["released", "printed"] = "released"
        """The authors' code joins g·F. The paper's equation 12 joins H, and its equation 6 has an MLP for V."""

    def __init__(self, settings: Settings, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        width, printed = shape.width, settings.form == "printed"
        hidden = [nn.ReLU(), Linear(width, width)] if printed else []
        self.project = nn.Sequential(ImageProjection(image_width, width, shape.dropout), *hidden)
        self.attention = Attention(width, shape.heads, reads_image=True) if settings.local_step else None
        self.gate = Linear(2 * width, 1) if settings.global_step and not printed else None

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        regions = self.project(images.mixed)  # V
        aligned = (
            self.attention(text, regions) if self.attention else regions.mean(1, keepdim=True).expand_as(text)
        )  # H
        gate = self.gate(torch.cat([text, aligned], -1)).sigmoid() if self.gate else None  # g: one number a word
        joined = torch.cat([text, aligned if gate is None else gate * text], 1)
        return Memory(joined, mask.repeat(1, 2), gate=gate)
