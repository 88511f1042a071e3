"""Easy2Hard: a local step aligns words with regions, and a global step gates what each word takes from them."""

from typing import Literal

import torch
from torch import Tensor, nn

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.interfaces import Memory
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
        form: Literal["gated_image", "gated_text", "released", "printed"] = "gated_image"
        """What joins F: Ω⊙H or Ω⊙F with a vector Ω, the authors' g·F with one number g, or equation 12's H."""

    def __init__(self, settings: Settings, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        width = shape.width
        released = settings.form == "released"  # it has a linear map where equation 6 has an MLP
        hidden = [] if released else [nn.ReLU(), Linear(width, width)]
        self.project = nn.Sequential(ImageProjection(image_width, width, shape.dropout), *hidden)
        self.attention = Attention(width, shape.heads, reads_image=True) if settings.local_step else None
        has_gate = settings.global_step and settings.form != "printed"
        self.gate = Linear(2 * width, 1 if released else width) if has_gate else None

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        regions = self.project(images.mixed)  # V, equation 6: (batch, regions, width)
        aligned = self._align(text, regions)
        gate, joining = None, aligned
        if self.gate:
            gate = self.gate(torch.cat([text, aligned], -1)).sigmoid()  # Ω, equation 10
            joining = gate * (aligned if self.settings.form == "gated_image" else text)  # equation 11
        return Memory(torch.cat([text, joining], 1), mask.repeat(1, 2), gate=gate)  # equation 12

    def _align(self, text: Tensor, regions: Tensor) -> Tensor:
        """H, equations 7 to 9: (batch, length, width)."""
        return self.attention(text, regions) if self.attention else regions.mean(1, keepdim=True).expand_as(text)
