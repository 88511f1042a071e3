"""The output layer, label-smoothed cross-entropy and KL (ImCo's equation 9), with their gradients.

Logits are far the largest tensors of a step. They are made a chunk of positions at a time, turned
into their own gradient at once, and never kept for the backward pass. On a CPU a chunk is also cut
into blocks of the vocabulary, each of which stays in the core's cache while it is worked on.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmtlab.model.compiling import compilable
from mmtlab.products import activation_dtype, add_product, product

LN2 = math.log(2)
CPU_CHUNK = 624  # positions of all passes; rows whose length is a power of two would collide in the cache
CPU_BLOCK = 384  # tokens in fp32
GPU_CHUNK_LOGITS = 1 << 27
GPU_ALIGN = 64  # positions; the fast matrix kernels need aligned rows


class Objective(NamedTuple):
    smoothing: float
    kl_weight: float = 0
    symmetric: bool = False  # the mean of both directions, else KL(first ‖ second)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def token_loss(
    states: list[Tensor], weight: Tensor, targets: Tensor, scale: Tensor, objective: Objective
) -> tuple[Tensor, Tensor]:
    """The mean of the passes' cross-entropies plus the weighted KL, summed over positions with weights `scale`.

    `states` holds one or two passes, each (positions, width). The second result is not differentiable:
    the same sums for the first pass's NLL, each pass's cross-entropy and the KL.
    """
    dtype = activation_dtype(weight)
    stacked = torch.stack(states).to(weight.dtype)
    if weight.is_cuda:  # the positions that are added weigh nothing
        extra = -len(targets) % GPU_ALIGN
        stacked = pad(stacked, (0, 0, 0, extra))
        targets = pad(targets, (0, extra))
        scale = pad(scale, (0, extra))
    with full_precision(weight.device):
        return _TokenLoss.apply(stacked, weight, targets, scale, objective, dtype)


@torch.no_grad()
def kl_with_gradient(teacher: Tensor, student: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """KL(teacher ‖ student) at each position, and its gradient for the student's states, (positions, width)."""
    dtype = activation_dtype(weight)
    with full_precision(weight.device):
        states = torch.stack([teacher, student]).to(weight.dtype)
        chunk, block_size = _tiling(states, len(weight), dtype)
        blocks = weight.to(dtype).split(block_size)
        values = []
        gradient = torch.zeros_like(states[1])
        for some, d_student in zip(states.split(chunk, 1), gradient.split(chunk), strict=True):
            softmax = _Softmax(some, blocks)
            values.append(softmax.kl(symmetric=False))
            for block, probabilities in zip(blocks, softmax.probabilities(), strict=True):
                p, q = probabilities.chunk(2, 1)
                add_product(d_student, (q - p).T, block.T)
    return torch.cat(values), gradient


class _Softmax:
    """A chunk's softmax over the vocabulary, a block at a time. A column is one position of one pass."""

    def __init__(self, states: Tensor, blocks: Sequence[Tensor]) -> None:
        """`states` is (passes, positions, width), and `blocks` are the output weight's rows."""
        passes = len(states)
        in_bits = (states.flatten(0, 1) / LN2).to(blocks[0].dtype)  # a power of two costs half as much as one of e
        self.numerators = []  # each (block, columns), relative to the block's own maximum
        self.differences = []  # each (block, 1, positions): the first pass's logits less the second's, in bits
        tops, sums, weighted_differences = [], [], []
        for block in blocks:
            logits = product(block, in_bits)
            by_pass = logits.unflatten(1, (passes, -1))
            if passes == 2:
                self.differences.append(by_pass[:, :1] - by_pass[:, 1:])
            tops.append(logits.amax(0))
            self.numerators.append(logits.sub_(tops[-1]).exp2_())
            sums.append(logits.sum(0))
            if passes == 2:
                weighted_differences.append((by_pass * self.differences[-1]).sum(0).flatten())

        top = LN2 * torch.stack(tops).float()  # (blocks, columns)
        log_norm = (top + torch.stack(sums).float().log()).logsumexp(0)
        self.factors = (top - log_norm).exp()  # from numerators to probabilities
        self.log_norm = log_norm.view(passes, -1)
        if passes == 2:  # (passes, positions): the difference's mean under each pass's probabilities, in nats
            self.mean_difference = LN2 * (torch.stack(weighted_differences) * self.factors).sum(0).view(2, -1)

    def kl(self, symmetric: bool) -> Tensor:
        """log p − log q is the logits' difference less that of their log norms."""
        under_p, under_q = self.mean_difference
        return (under_p - under_q) / 2 if symmetric else under_p - (self.log_norm[0] - self.log_norm[1])

    def probabilities(self) -> Iterator[Tensor]:
        """Each block's, (block, columns). They overwrite the numerators."""
        for index, factor in enumerate(self.factors.to(self.numerators[0].dtype)):
            yield self.numerators[index].mul_(factor)

    def gradients(self, objective: Objective) -> Iterator[Tensor]:
        """For each block's logits, the gradient of the log norms and of the KL. It overwrites the numerators.

        KL(p‖q)'s is p·(difference − its mean under p) for p's logits, and q − p for q's.
        """
        dtype, device = self.numerators[0].dtype, self.factors.device
        if self.differences:
            weight = 2 * objective.kl_weight  # the caller halves everything, for the mean of two cross-entropies
            forth, back = (weight / 2, weight / 2) if objective.symmetric else (weight, 0)
            # One weight for each pass, made on the device, since a CUDA graph cannot copy from the host.
            own = torch.linspace(forth, -back, 2, device=device)[:, None]
            other = torch.linspace(back, forth, 2, dtype=dtype, device=device)[:, None]
            slope = (LN2 * own).to(dtype)
            offset = (other - own * self.mean_difference).to(dtype)
        for index, probabilities in enumerate(self.probabilities()):
            if self.differences:
                by_pass = probabilities.unflatten(1, (2, -1))
                swapped = by_pass.flip(1)
                by_pass.addcmul_(by_pass, offset.addcmul(slope, self.differences[index]))
                by_pass.addcmul_(swapped, other, value=-1)
            yield probabilities


def _tiling(states: Tensor, vocabulary: int, dtype: torch.dtype) -> tuple[int, int]:
    """The positions in a chunk, and the tokens in a block."""
    if states.is_cpu:
        return CPU_CHUNK // len(states), CPU_BLOCK * 4 // dtype.itemsize
    return max(256, GPU_CHUNK_LOGITS // vocabulary // GPU_ALIGN * GPU_ALIGN), vocabulary


class _Gold(NamedTuple):
    """Each (blocks, positions)."""

    rows: Tensor  # of the targets in each block
    gradients: Tensor  # what their logits' gradients get there: nothing, in all blocks but one


@compilable
def _chunk(
    states: Tensor,  # (passes, positions, width)
    share: Tensor,  # (positions, 1): each one's weight in the loss
    blocks: Sequence[Tensor],
    gold: _Gold,
    objective: Objective,
    d_weight: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The log norms, the KL and the states' unweighted gradient. It adds the weight's gradient to `d_weight`."""
    passes = len(states)
    softmax = _Softmax(states, blocks)
    kl = softmax.kl(objective.symmetric) if passes == 2 else torch.zeros_like(share[:, 0])
    inputs = (states * share).flatten(0, 1).to(blocks[0].dtype)  # (columns, width)
    d_inputs = states.new_zeros(inputs.shape)
    rows = gold.rows.repeat(1, passes)  # (blocks, columns)
    pulls = gold.gradients.repeat(1, passes)
    columns = torch.arange(len(inputs), device=inputs.device)
    start = 0
    for index, d_logits in enumerate(softmax.gradients(objective)):
        d_logits[rows[index], columns] += pulls[index]  # in bf16, scatter_ would copy the whole block twice
        add_product(d_inputs, d_logits.T, blocks[index].T)
        if d_weight is not None:
            add_product(d_weight[start : start + len(d_logits)], d_logits, inputs.T)
        start += len(d_logits)
    return softmax.log_norm, kl, d_inputs.view_as(states)


class _TokenLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,  # (passes, positions, width)
        weight: Tensor,  # (vocabulary, width)
        targets: Tensor,
        scale: Tensor,
        objective: Objective,
        dtype: torch.dtype,  # of the products
    ) -> tuple[Tensor, Tensor]:
        passes, positions, _ = states.shape
        smoothing = objective.smoothing
        share = (scale / passes)[:, None]
        chunk, block_size = _tiling(states, len(weight), dtype)
        blocks = weight.to(dtype).split(block_size)

        rows = targets - torch.arange(0, len(weight), block_size, device=weight.device)[:, None]  # (blocks, positions)
        inside = (rows >= 0) & (rows < block_size)
        gold_rows = rows * inside
        gold_gradients = inside * (smoothing - 1)

        log_norm = states.new_empty(passes, positions)
        kl = states.new_empty(positions)
        d_states = torch.empty_like(states)
        d_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        for start in range(0, positions, chunk):
            span = slice(start, start + chunk)
            gold = _Gold(gold_rows[:, span], gold_gradients[:, span])
            done = _chunk(states[:, span].contiguous(), share[span], blocks, gold, objective, d_weight)
            log_norm[:, span], kl[span], d_states[:, span] = done

        # Smoothing takes the same amount from every logit's gradient, which needs no pass over them.
        mean_weight = weight.mean(0)
        d_states.sub_(mean_weight, alpha=smoothing).mul_(share)
        if d_weight is not None:
            d_weight -= (states * share).sum((0, 1)) * (smoothing / len(weight))
        ctx.save_for_backward(d_states, d_weight)

        nll = log_norm - (states * weight[targets]).sum(-1)
        cross_entropies = nll.lerp(log_norm - states @ mean_weight, smoothing)  # (passes, positions)
        terms = torch.stack([nll[0], cross_entropies[0], cross_entropies[-1], kl]) @ scale
        ctx.mark_non_differentiable(terms)
        return (terms[1] + terms[2]) / 2 + objective.kl_weight * terms[3], terms

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        """In place, since the weight's gradient is as large as the vocabulary. Autograd refuses a second call."""
        gradients = [None if gradient is None else gradient.mul_(grad) for gradient in ctx.saved_tensors]
        return *gradients, None, None, None, None
