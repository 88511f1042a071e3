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


class Seats(NamedTuple):
    """Each sentence has as many seats as the beam is wide. A beam that is still searched has a row of the decoder."""

    rows: Tensor  # (sentences, seats): each seat's row. An empty seat names any row
    taken: Tensor  # (rows,): each row's seat, counted through all the sentences

    @classmethod
    def of(cls, is_taken: Tensor) -> "Seats":
        """`is_taken` is (sentences, seats)."""
        flat = is_taken.flatten()
        return cls((flat.cumsum(0) - 1).clamp_min(0).view_as(is_taken), flat.nonzero()[:, 0])

    def by_sentence(self, x: Tensor) -> Tensor:
        """From (rows, 1, width) to (sentences, seats, width)."""
        if len(self.taken) < self.rows.numel():
            x = x.index_select(0, self.rows.flatten())
        return x.view(*self.rows.shape, -1)

    def by_row(self, x: Tensor) -> Tensor:
        """From (sentences, seats, width) to (rows, 1, width)."""
        x = x.reshape(self.rows.numel(), 1, -1)
        return x.index_select(0, self.taken) if len(self.taken) < len(x) else x


class Survivors(NamedTuple):
    """The beams that a search goes on with."""

    parents: Tensor  # (rows,): the rows of the last step that they go on from
    seats: Seats
    sentences: Tensor | None  # if some have ended, those that have not


class Decoding(Protocol):
    """A decoder part-way through a search. It begins with one beam for each sentence."""

    def step(self, tokens: Tensor) -> Tensor:
        """The states (rows, width) after these last tokens."""

    def select(self, survivors: Survivors) -> None: ...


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
