"""What passes between a backbone, a fusion, the losses and the search."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor, nn

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.kernels import Dropout, Linear
from mmtlab.vision.pictures import Images


class Memory(NamedTuple):
    """What the decoder attends to, and what the losses and the report read."""

    states: Tensor  # (batch, length, width)
    mask: Tensor  # (batch, length), true where there is a token
    image: Tensor | None = None  # (batch, patches, width), for a decoder that reads the image itself
    summary: Tensor | None = None  # (batch, width): the image in one vector, for ITC
    pair: tuple[Tensor, Tensor] | None = None  # the projected real and drawn patches, for OT
    gate: Tensor | None = None  # (batch, source length, any): a learnt gate, for its distribution


class Fusion(nn.Module):
    """Joins the encoder's states with the image. A subclass may define its own `Settings`."""

    Settings: ClassVar[type[Section]] = Section
    decoder_reads_image: ClassVar[bool] = False
    supports: ClassVar[tuple[str, ...]] = ()  # "ot" if it fills Memory.pair, "itc" if Memory.summary
    # True lets a CPU train parts of a micro-batch at once, which is faster. `forward` must then treat each row alone,
    # change nothing in the module, and take its randomness only from mmtlab's Dropout. It is not inherited.
    thread_safe: ClassVar[bool] = False

    def __init__(self, settings: Any, shape: Model, image_width: int) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        raise NotImplementedError


class ImageProjection(nn.Module):
    """A linear map of image features, normalised so that one recipe suits encoders of any scale."""

    def __init__(self, image_width: int, width: int, dropout: float = 0) -> None:
        super().__init__()
        self.linear = Linear(image_width, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, features: Tensor) -> Tensor:
        return self.dropout(self.norm(self.linear(features)))


class Decoding(Protocol):
    """A decoder part-way through a search."""

    def step(self, tokens: Tensor) -> Tensor:
        """The states (sentences * beams, width) after these last tokens."""

    def select(self, beams: Tensor, sentences: Tensor | None) -> None:
        """Go on from these beams. If some sentences have ended, `sentences` are those that have not."""


class Backbone(nn.Module, ABC):
    """A text encoder and a decoder."""

    width: int  # of the encoder's states
    thread_safe: ClassVar[bool] = False  # as for a fusion

    @property
    @abstractmethod
    def output_weight(self) -> Tensor: ...

    @abstractmethod
    def encode(self, source: Tensor, mask: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, previous: Tensor, memory: Memory) -> Tensor: ...

    @abstractmethod
    def start(self, memory: Memory, beams: int) -> Decoding: ...

    def bridge(self, states: Tensor) -> Tensor:
        """From the encoder's width to the decoder's."""
        return states
