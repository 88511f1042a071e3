"""An update's gradients on CPU, from pieces that lanes work on at the same time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from mmtlab.job.settings import Loss
from mmtlab.lanes import Lanes
from mmtlab.model.batch import Batch
from mmtlab.model.kernels import own_dropout
from mmtlab.model.network import Network
from mmtlab.model.objective import Pending, Terms, across_terms, row_terms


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
    pending: Pending
    pulls: Sequence[tuple[Tensor, Tensor]] = ()  # inputs of the pending losses, each with its gradient


def may_compare_rows(network: Network, loss: Loss) -> bool:
    """Whether the method has a loss of its own switched on, which may need a whole micro-batch."""
    return bool(network.fusion and any(map(loss.weight, network.fusion.loss_weights)))


@dataclass(frozen=True)
class LaneGradients:
    """Lanes only read the network. Each piece's gradients are returned, for the caller to sum in their order."""

    network: Network
    trained: Sequence[Tensor]
    loss: Loss
    autocast: Callable[[], torch.autocast]  # each thread enters its own
    scales: Tensor

    def shares(self, micro_batches: Iterable[Iterable[Piece]], lanes: Lanes) -> Iterator[Share]:
        if not may_compare_rows(self.network, self.loss):
            yield from lanes(lambda piece: self._backward(self._forward(piece)), chain(*micro_batches))
            return
        for pieces in micro_batches:  # a micro-batch's pieces meet between their two passes
            forwards = list(lanes(self._forward, pieces))
            if forwards[0].pending.losses:
                terms, forwards = self._across(forwards)
                yield Share(terms, [None] * len(self.trained))
            yield from lanes(self._backward, forwards)

    def _forward(self, piece: Piece) -> Forward:
        with self.autocast(), own_dropout(piece.seed):
            return Forward(*row_terms(self.network, piece.batch, self.scales, self.loss, fixed_shapes=False))

    def _across(self, forwards: list[Forward]) -> tuple[Terms, list[Forward]]:
        """The terms that compare rows, and the pieces with their gradients.

        These go back as values. Autograd orders its nodes by a count that each thread keeps for itself, so a graph
        that two threads had built would sum its gradients in an order that depends on timing.
        """
        whole = Pending.joined([forward.pending for forward in forwards])
        terms = across_terms(whole, self.scales, self.loss)
        if not terms["loss"].requires_grad:
            return terms, forwards
        inputs = whole.inputs
        places = [place for place, tensor in enumerate(inputs) if tensor.requires_grad]
        gradients = torch.autograd.grad(terms["loss"], [inputs[place] for place in places], materialize_grads=True)
        rows = [len(forward.pending.live) for forward in forwards]
        by_piece = zip(*(gradient.split(rows) for gradient in gradients), strict=True)
        pulled = []
        for forward, own_gradients in zip(forwards, by_piece, strict=True):
            own_inputs = [forward.pending.inputs[place] for place in places]
            pulled.append(forward._replace(pulls=list(zip(own_inputs, own_gradients, strict=True))))
        return terms, pulled

    def _backward(self, forward: Forward) -> Share:
        outputs, d_outputs = zip((forward.terms["loss"], torch.ones(())), *forward.pulls, strict=True)
        return Share(forward.terms, torch.autograd.grad(outputs, self.trained, d_outputs, allow_unused=True))
