"""A split's images as a model takes them, and the ways to pair them wrongly or leave one out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmtlab.job.settings import Gate
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.table import FeatureTable, upload

Rows = np.ndarray | None


class Images(NamedTuple):
    """One batch's features. A model that has only the drawn image finds it under `real`."""

    real: Tensor  # (batch, patches, width); a pooled image is one patch
    drawn: Tensor | None = None
    alpha: Tensor | None = None  # (batch, 1, 1): the drawn image's weight

    @property
    def mixed(self) -> Tensor:
        """ImCo's equation 8, or the one image there is."""
        if self.drawn is None or self.alpha is None:
            return self.real
        return torch.lerp(self.real, self.drawn, self.alpha.to(self.real.dtype))

    @property
    def pair(self) -> tuple[Tensor, Tensor] | None:
        return None if self.drawn is None else (self.real, self.drawn)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Images:
        return Images(function(self.real), None if self.drawn is None else function(self.drawn), self.alpha)


@dataclass(frozen=True)
class Pictures:
    real: FeatureTable
    identity: np.ndarray  # equal for rows that share an image
    drawn: FeatureTable | None = None
    gate: Gate = Gate()
    vectors: GateVectors | None = None
    fixed_alpha: float = 0.5  # without vectors

    @cached_property
    def alpha(self) -> np.ndarray:
        if self.vectors:
            return self.vectors.alpha(self.gate).numpy()
        return np.full(len(self.identity), self.fixed_alpha, np.float32)

    def images(self, rows: np.ndarray, device: torch.device) -> Images:
        if self.drawn is None:
            return Images(self.real.take(rows, device))
        alpha = upload(self.alpha[rows], device)[:, None, None]
        return Images(self.real.take(rows, device), self.drawn.take(rows, device), alpha)

    def only(self, which: str) -> Pictures:
        return Pictures(self.drawn if which == "drawn" and self.drawn else self.real, self.identity)

    def rows(self, real: Sequence[int] | np.ndarray, drawn: Rows = None, text: Rows = None) -> Pictures:
        """These rows. The drawn images and the sentences may come from other rows than the real images."""
        first, second, third = (np.asarray(real if rows is None else rows) for rows in (real, drawn, text))
        vectors = self.vectors and GateVectors(
            self.vectors.real[first], self.vectors.drawn[second], self.vectors.text[third]
        )
        tables = self.real.reordered(first), self.drawn and self.drawn.reordered(second)
        return replace(self, real=tables[0], identity=self.identity[first], drawn=tables[1], vectors=vectors)

    def shuffled(self, seed: int, drawn_too: bool) -> Pictures:
        """Each row with another row's image. The gate follows the new pairing."""
        order, own = wrong_pairing(self.identity, seed), np.arange(len(self.identity))
        return self.rows(order, order if drawn_too else own, own)

    @property
    def nbytes(self) -> int:
        return self.real.nbytes + (self.drawn.nbytes if self.drawn else 0)

    def to(self, device: torch.device) -> Pictures:
        return replace(self, real=self.real.to(device), drawn=self.drawn and self.drawn.to(device))


def wrong_pairing(identity: np.ndarray, seed: int) -> np.ndarray:
    """A permutation that gives no row its own image, unless one image is on over half the rows."""
    _, image, counts = np.unique(identity, return_inverse=True, return_counts=True)
    ring = np.argsort(np.random.default_rng(seed).permutation(len(counts))[image], kind="stable")
    order = np.empty_like(ring)
    order[ring] = np.roll(ring, counts.max())
    return order
