"""ImCo's Imagination: the real and the drawn image, mixed, resampled and joined to the text."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from mmtlab.job.fields import Count, Section
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.image_losses import COSINES, contrast, transport
from mmtlab.model.interfaces import Memory
from mmtlab.model.kernels import Dropout, Linear
from mmtlab.model.layers import Attention
from mmtlab.model.passes import Losses, Passes
from mmtlab.model.resampler import Resampler
from mmtlab.vision.pictures import Images


class ImCo(Fusion):
    thread_safe = True
    loss_weights = {"ot": 0, "itc": 0}
    logged = COSINES

    class Settings(Section):
        resampler: bool = True
        """Without it, the mixed patches are the latents."""
        blocks: Count = 6
        """The resampler's blocks."""
        queries: Count = 32
        """Its queries."""
        width: Annotated[int, Field(gt=0, multiple_of=8)] = 768
        """Its width, which is also that of the projection where OT acts."""
        join: Literal["sequence", "gated"] = "sequence"
        """The decoder attends to the latents after the text, or they enter it by gated attention, which can close."""

    def __init__(self, settings: Settings, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, settings.width)  # shared by both images
        self.resampler = Resampler(settings.width, 8, settings.blocks, settings.queries) if settings.resampler else None
        self.to_text = Linear(settings.width, shape.width)
        self.dropout = Dropout(shape.dropout)
        if settings.join == "gated":
            self.attention = Attention(shape.width, shape.heads, reads_image=not settings.resampler)
            self.gate = Linear(2 * shape.width, shape.width)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        images = images.mapped(self.project)
        mixed = images.mixed  # equation 8: (batch, patches, the resampler's width)
        latents = self.to_text(self.resampler(mixed) if self.resampler else mixed)  # (batch, queries, width)
        join = self._in_sequence if self.settings.join == "sequence" else self._through_gate
        return join(text, mask, self.dropout(latents))._replace(summary=latents.mean(1), pair=images.pair)

    def image_losses(self, passes: Passes) -> Losses:
        return {**transport(passes), **contrast(passes)}

    def _in_sequence(self, text: Tensor, mask: Tensor, latents: Tensor) -> Memory:
        return Memory(torch.cat([text, latents], 1), pad(mask, (0, latents.shape[1]), value=True))

    def _through_gate(self, text: Tensor, mask: Tensor, latents: Tensor) -> Memory:
        attended = self.attention(text, latents)
        gate = self.gate(torch.cat([text, attended], -1)).sigmoid()
        return Memory(text + gate * attended, mask, gate=gate)
