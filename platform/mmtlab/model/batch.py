"""Rows of token ids and images, gathered into padded batches on the device."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmtlab.corpus.subwords import cut
from mmtlab.vision.pictures import Images, Pictures
from mmtlab.vision.table import upload


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Sentences:
    """All token ids end to end in one tensor, so that a batch is one gather and memory holds no padding."""

    def __init__(self, sequences: list[list[int]], device: torch.device) -> None:
        sequences = cut(sequences)
        self.lengths = np.array([len(ids) for ids in sequences], np.int64)
        self.starts = self.lengths.cumsum() - self.lengths
        self.ids = upload(np.fromiter(chain.from_iterable(sequences), np.int64), device)

    def rows(self, rows: np.ndarray) -> Sentences:
        some = copy.copy(self)
        some.lengths = self.lengths[rows]
        some.starts = self.starts[rows]
        return some

    def padded(self, rows: np.ndarray, length: int | None = None) -> tuple[Tensor, Tensor]:
        """Ids and their mask, (rows, length). Padding repeats the end token."""
        starts, lengths = upload(np.stack([self.starts[rows], self.lengths[rows]]), self.ids.device)[:, :, None]
        positions = torch.arange(length or self.lengths[rows].max(), device=self.ids.device)
        return self.ids[starts + torch.minimum(positions, lengths - 1)], positions < lengths


class Batch(NamedTuple):
    source: Tensor
    source_mask: Tensor
    target: Tensor
    target_mask: Tensor  # all false in the filler rows that round a batch up to its fixed shape
    identity: Tensor  # equal for rows that share an image
    images: Images | None
    start: Tensor | None = None  # (rows,): the decoder's first input, where it differs between rows

    def twice(self) -> Batch:
        """Its rows, and then the same again. It has no images."""
        return Batch(*(torch.cat([part, part]) if isinstance(part, Tensor) else None for part in self))  # type: ignore[arg-type]

    def tensors(self) -> list[Tensor]:
        text = [self.source, self.source_mask, self.target, self.target_mask, self.identity]
        return text + [tensor for tensor in (*(self.images or ()), self.start) if tensor is not None]


class Shape(NamedTuple):
    rows: int
    source: int
    target: int


@dataclass(frozen=True)
class Examples:
    source: Sentences
    target: Sentences
    pictures: Pictures | None  # of the first rows; any after those have no image
    weights: np.ndarray | None = None  # how often an epoch takes each row, unless that is once
    starts: np.ndarray | None = None  # each row's first input to the decoder, where they differ

    @property
    def with_images(self) -> int:
        return len(self.pictures.identity) if self.pictures else 0

    def batch(self, rows: np.ndarray, shape: Shape | None = None) -> Batch:
        """These rows, padded to `shape` or else to their own longest. Either all have an image or none has."""
        device, live = self.source.ids.device, len(rows)
        if shape:
            rows = np.resize(rows, shape.rows)
        source, source_mask = self.source.padded(rows, shape.source if shape else None)
        target, target_mask = self.target.padded(rows, shape.target if shape else None)
        target_mask[live:] = False
        pictures = self.pictures if rows[0] < self.with_images else None
        identity = upload(pictures.identity[rows] if pictures else rows, device)
        images = pictures.images(rows, device) if pictures else None
        start = None if self.starts is None else upload(self.starts[rows], device)
        return Batch(source, source_mask, target, target_mask, identity, images, start)


def by_length(lengths: np.ndarray | Sequence[int], tokens: int, rows: int = 256) -> Iterator[np.ndarray]:
    """Every row once, longest first, in groups of at most this many rows and padded tokens."""
    order, start = np.argsort(lengths, kind="stable")[::-1].copy(), 0
    while start < len(order):
        count = min(rows, max(1, tokens // lengths[order[start]]))
        yield order[start : start + count]
        start += count
