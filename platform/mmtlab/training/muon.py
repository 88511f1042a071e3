"""Muon (Jordan et al. 2024): a layer's matrix moves by its momentum with every singular value brought near 1.

PyTorch's Muon takes one matrix at a time and always in bf16, which most processors only emulate.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mmtlab.lanes import Lanes

QUINTIC = 3.4445, -4.7750, 2.0315  # Jordan's coefficients: steep at 0, so that few iterations do
ITERATIONS = 5
ADAM_RMS = 0.2  # the usual size of an entry of Adam's update. Matching it lets both share a rate (Liu et al. 2025)
MATRICES_AT_ONCE = 16  # few kernels for a GPU, yet enough groups to share among lanes


def orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations on (count, rows, columns). Singular vectors stay, and the values end near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = QUINTIC
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT  # (count, rows, rows)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class _Matrix(NamedTuple):
    weight: Tensor
    gradient: Tensor
    momentum: Tensor


class Muon:
    """Takes the place of Adam's step for the matrices of linear layers. It reads Adam's momentum, and has no state."""

    def __init__(self, network: nn.Module, adam: torch.optim.AdamW, momenta: Mapping[str, Tensor]) -> None:
        """`momenta` are views of Adam's first moment, named as the trained weights are."""
        self.adam = adam
        by_shape = defaultdict(list)
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Linear) and (momentum := momenta.get(f"{name}.weight")) is not None:
                assert layer.weight.grad is not None
                by_shape[momentum.shape].append(_Matrix(layer.weight.detach(), layer.weight.grad, momentum))
        self.groups = [group for same in by_shape.values() for group in batched(same, MATRICES_AT_ONCE)]

    def step(self, lanes: Lanes) -> None:
        """Adam moves all the weights, which are one vector, and the matrices are then written over."""
        before = [torch.stack([matrix.weight for matrix in group]) for group in self.groups]
        self.adam.step()
        list(lanes(lambda pair: self._move(*pair), zip(self.groups, before, strict=True)))

    def _move(self, group: tuple[_Matrix, ...], stacked: Tensor) -> None:
        """`stacked` (count, rows, columns) is the group's weights from before the step."""
        weights, gradients, momenta = zip(*group, strict=True)
        settings = self.adam.param_groups[0]
        nesterov = torch.stack(gradients).lerp_(torch.stack(momenta), settings["betas"][0])
        rate = settings["lr"] * ADAM_RMS * max(stacked.shape[1:]) ** 0.5
        stacked.mul_(1 - settings["lr"] * settings["weight_decay"])
        stacked.sub_(orthogonalised(nesterov), alpha=rate)
        torch._foreach_copy_(weights, stacked.unbind())
