"""The base class of every method that does more than a Transformer. docs/extending.md is its manual."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.interfaces import Memory
from mmtlab.model.kernels import Dropout, Linear
from mmtlab.model.passes import Losses, Passes
from mmtlab.model.words import Source
from mmtlab.vision.pictures import Images

TEXT_SIDE = ("training_source", "before_encoder", "between_layers", "losses")  # these also run without an image


class Fusion(nn.Module):
    """Each step does nothing until a subclass defines it. A subclass may also define its own `Settings`."""

    Settings: ClassVar[type[Section]] = Section
    decoder_reads_image: ClassVar[bool] = False
    loss_weights: ClassVar[Mapping[str, float]] = {}  # each of its losses, with the default of `loss.NAME`
    logged: ClassVar[tuple[str, ...]] = ()  # other values that it returns among them, only to be logged
    # True if, given no image, the model is to translate as the frozen translator does. That also allows guidance.
    falls_back_on_frozen: ClassVar[bool] = False
    # True lets a CPU train parts of a micro-batch at once, which is faster. Each step must then treat each row alone,
    # change nothing in the module, and take its randomness only from mmtlab's Dropout. It is not inherited.
    thread_safe: ClassVar[bool] = False

    def __init__(self, settings: Any, shape: Model, image_width: int) -> None:
        super().__init__()
        self.settings = settings

    def training_source(self, source: Source) -> Source:
        """The source that the translation loss is taken on. Validation and translation see it unchanged."""
        return source

    def before_encoder(self, embedded: Tensor, mask: Tensor, images: Images | None) -> tuple[Tensor, Tensor]:
        """The encoder's input (batch, length, width) and its mask, perhaps with more tokens."""
        return embedded, mask

    def between_layers(self, states: Tensor, mask: Tensor, layer: int, images: Images | None) -> Tensor:
        """What follows each encoder layer, the last too. They count from 0."""
        return states

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        """Join the encoder's output with the image."""
        return Memory(text, mask)

    def losses(self, passes: Passes) -> Losses:
        """Those that need no image, or that use one where there is one."""
        return {}

    def image_losses(self, passes: Passes) -> Losses:
        """Those that need the image."""
        return {}

    @classmethod
    def defines(cls, step: str) -> bool:
        return getattr(cls, step) is not getattr(Fusion, step)

    @classmethod
    def has_text_side(cls) -> bool:
        """Whether anything of the method is left without an image."""
        return any(map(cls.defines, TEXT_SIDE))


class ImageProjection(nn.Module):
    """A linear map of image features, normalised so that one recipe suits encoders of any scale."""

    def __init__(self, image_width: int, width: int, dropout: float = 0) -> None:
        super().__init__()
        self.linear = Linear(image_width, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, features: Tensor) -> Tensor:
        return self.dropout(self.norm(self.linear(features)))


def prepend(tokens: Tensor, embedded: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Put `tokens`, (batch, count, width) and of unit scale, before the source, at the scale of its embeddings."""
    squares = embedded.detach().float().square().mean(-1) * mask  # (batch, length)
    scale = (squares.sum(1) / mask.sum(1)).sqrt()[:, None, None]
    joined = torch.cat([(scale * tokens).to(embedded.dtype), embedded], 1)
    return joined, pad(mask, (tokens.shape[1], 0), value=True)
