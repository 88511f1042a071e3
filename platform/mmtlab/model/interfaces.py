"""What passes between a backbone, a fusion, the losses and the search."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple, Protocol

from torch import Tensor, nn

from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.errors import InputError

AfterLayer = Callable[[Tensor, int], Tensor]  # from an encoder layer's output and its number, from 0, to what goes on


class Memory(NamedTuple):
    """What the decoder attends to, and what the losses and the report read."""

    states: Tensor  # (batch, length, width)
    mask: Tensor  # (batch, length), true where there is a token
    image: Tensor | None = None  # (batch, patches, width), for a decoder that reads the image itself
    summary: Tensor | None = None  # (batch, width): the image in one vector, for ITC
    pair: tuple[Tensor, Tensor] | None = None  # the projected real and drawn patches, for OT
    gate: Tensor | None = None  # (batch, source length, any): a learnt gate, for its distribution
    extras: Mapping[str, Tensor] = {}  # whatever else the fusion's own losses need


class Decoding(Protocol):
    """A decoder part-way through a search. It begins with one beam for each sentence."""

    def step(self, tokens: Tensor) -> Tensor:
        """The states (sentences * beams, width) after these last tokens."""

    def select(self, beams: Tensor, sentences: Tensor | None) -> None:
        """Go on from these beams. If some sentences have ended, `sentences` are those that have not."""


class Backbone(nn.Module, ABC):
    """A text encoder and a decoder. The logits are the product of the decoder's states and `output_weight`."""

    width: int  # of the encoder's states
    longest: int = MAX_TOKENS  # target that it can write
    thread_safe: ClassVar[bool] = False  # as for a fusion

    @property
    @abstractmethod
    def output_weight(self) -> Tensor: ...

    @abstractmethod
    def embed_source(self, source: Tensor) -> Tensor:
        """(batch, length, width), without positions."""

    @abstractmethod
    def encode(self, embedded: Tensor, mask: Tensor, after_layer: AfterLayer | None = None) -> Tensor: ...

    @abstractmethod
    def decode(self, previous: Tensor, memory: Memory) -> Tensor: ...

    @abstractmethod
    def start(self, memory: Memory) -> Decoding: ...

    def bridge(self, states: Tensor) -> Tensor:
        """From the encoder's width to the decoder's."""
        return states

    def published(self) -> list[nn.Module]:
        """The parts whose published weights never train, so that a model folder names them and does not hold them."""
        return []

    def as_pretrained(self) -> AbstractContextManager[None]:
        """Compute as before any training: without adapters or dropout."""
        raise InputError(
            "This method compares with the frozen translator. Give pretrained.model, with lora_rank or frozen: true."
        )
