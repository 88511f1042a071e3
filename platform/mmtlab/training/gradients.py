"""An update's gradients on CPU, from pieces that lanes work on at the same time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from mmtlab.job.settings import Loss
from mmtlab.model.batch import Batch
from mmtlab.model.kernels import own_dropout
from mmtlab.model.network import Network
from mmtlab.model.objective import Contrast, Terms, contrast_terms, row_terms
from mmtlab.training.lanes import Lanes


class Piece(NamedTuple):
    """A micro-batch, or on lanes some of its rows. Its dropout follows from `seed`, whoever takes it and whenever."""

    batch: Batch
    seed: int


class Share(NamedTuple):
    """What one piece adds to its update."""

    terms: Terms
    gradients: Sequence[Tensor | None]  # one for each trained weight


class Forward(NamedTuple):
    """A piece between its two passes."""

    terms: Terms
    contrast: Contrast | None
    pulls: tuple[Tensor, Tensor] | None = None  # ITC's gradients for the contrast's image and text


@dataclass(frozen=True)
class LaneGradients:
    """Lanes only read the network. Each piece's gradients are returned, for the caller to sum in their order."""

    network: Network
    trained: Sequence[Tensor]
    loss: Loss
    autocast: Callable[[], torch.autocast]  # each thread enters its own
    scales: Tensor

    def shares(self, micro_batches: Iterable[Iterable[Piece]], lanes: Lanes) -> Iterator[Share]:
        if not self.loss.itc:
            yield from lanes(lambda piece: self._backward(self._forward(piece)), chain(*micro_batches))
            return
        for pieces in micro_batches:  # ITC needs a whole micro-batch, so its pieces meet between their two passes
            forwards = list(lanes(self._forward, pieces))
            if forwards[0].contrast:
                terms, forwards = self._contrast(forwards)
                yield Share(terms, [None] * len(self.trained))
            yield from lanes(self._backward, forwards)

    def _forward(self, piece: Piece) -> Forward:
        with self.autocast(), own_dropout(piece.seed):
            return Forward(*row_terms(self.network, piece.batch, self.scales, self.loss, fixed_shapes=False))

    def _contrast(self, forwards: list[Forward]) -> tuple[Terms, list[Forward]]:
        """ITC's terms, and the pieces with its gradients.

        These go back as values. Autograd orders its nodes by a count that each thread keeps for itself, so a graph
        that two threads had built would sum its gradients in an order that depends on timing.
        """
        parts = [forward.contrast for forward in forwards if forward.contrast]
        whole = Contrast(*map(torch.cat, zip(*parts, strict=True)))
        terms = contrast_terms(whole, self.scales, self.loss)
        d_image, d_text = torch.autograd.grad(terms["loss"], (whole.image, whole.text))
        rows = [len(part.live) for part in parts]
        pulls = zip(d_image.split(rows), d_text.split(rows), strict=True)
        return terms, [forward._replace(pulls=pull) for forward, pull in zip(forwards, pulls, strict=True)]

    def _backward(self, forward: Forward) -> Share:
        outputs = [forward.terms["loss"]]
        d_outputs = [torch.ones(())]
        if forward.contrast and forward.pulls:
            outputs += [forward.contrast.image, forward.contrast.text]
            d_outputs += forward.pulls
        return Share(forward.terms, torch.autograd.grad(outputs, self.trained, d_outputs, allow_unused=True))
