"""The output layer, label-smoothed cross-entropy and KL (ImCo's equation 9), with their gradients.

Logits are far the largest tensors of a step. They are made a chunk of positions at a time, turned
into their own gradient at once, and never kept for the backward pass.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmtlab.model.kernels import activation_dtype, add_product, product

LN2 = math.log(2)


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
    with full_precision(weight.device):
        return _TokenLoss.apply(torch.stack(states).to(weight.dtype), weight, targets, scale, objective, dtype)


class _Softmax(NamedTuple):
    """A softmax that is not yet divided by its sum: that is cheaper done to the states than to every logit."""

    numerators: Tensor  # (vocabulary, positions)
    sums: Tensor  # (positions,)
    log_norm: Tensor  # (positions,): the logits' log-sum-exp, in nats
    nll: Tensor  # (positions,)

    @staticmethod
    def of(logits: Tensor, gold: Tensor) -> "_Softmax":
        """It overwrites `logits`, which are in bits, since a power of two costs half as much as one of e."""
        gold_logit = logits.gather(0, gold)[0].float()
        top = logits.amax(0)
        numerators = logits.sub_(top).exp2_()
        sums = numerators.sum(0).float()
        log_norm = LN2 * top.float() + sums.log()
        return _Softmax(numerators, sums, log_norm, log_norm - LN2 * gold_logit)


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
        scaled = states * share
        in_bits = (states / LN2).to(dtype)
        output = weight.to(dtype)
        nll, log_norm = states.new_empty(2, passes, positions)
        kl = states.new_zeros(positions)
        d_states = torch.empty_like(states)
        d_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None

        # On a CPU a chunk's logits should stay in the cache.
        chunk = 192 if states.is_cpu else max(256, (1 << 26) // len(weight) // 64 * 64)
        for start in range(0, positions, chunk):
            span = slice(start, start + chunk)
            gold = targets[None, span]
            logits = [product(output, state[span]) for state in in_bits]  # each (vocabulary, chunk)
            difference = logits[0] - logits[1] if passes == 2 else None
            softmaxes = [_Softmax.of(some, gold) for some in logits]
            if difference is not None:
                kl[span] = _add_kl_gradient(softmaxes[0], softmaxes[1], difference, objective)
            for index, softmax in enumerate(softmaxes):
                nll[index, span] = softmax.nll
                log_norm[index, span] = softmax.log_norm
                sums = softmax.sums[:, None]
                d_logits = softmax.numerators.scatter_add_(0, gold, ((smoothing - 1) * sums.T).to(dtype))  # times sums
                d_states[index, span] = product(d_logits.T, output.T) / sums
                if d_weight is not None:
                    add_product(d_weight, d_logits, (scaled[index, span] / sums).to(dtype).T)

        # Smoothing takes the same amount from every logit's gradient, which needs no pass over them.
        mean_weight = weight.mean(0)
        d_states.sub_(mean_weight, alpha=smoothing).mul_(share)
        if d_weight is not None:
            d_weight -= scaled.sum((0, 1)) * (smoothing / len(weight))
        ctx.gradients = d_states, d_weight

        cross_entropies = nll.lerp(log_norm - states @ mean_weight, smoothing)  # (passes, positions)
        terms = torch.stack([nll[0], cross_entropies[0], cross_entropies[-1], kl]) @ scale
        ctx.mark_non_differentiable(terms)
        return (terms[1] + terms[2]) / 2 + objective.kl_weight * terms[3], terms

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if gradient is None else gradient * grad for gradient in ctx.gradients), None, None, None, None


def _add_kl_gradient(first: _Softmax, second: _Softmax, difference: Tensor, objective: Objective) -> Tensor:
    """Add the KL's gradient, times each softmax's sums, to its numerators, and return the KL.

    `difference` is the first's logits less the second's, in bits. With d for it in nats, KL(p‖q) is d's mean under p
    less the gap of the log norms. Its gradient is p·(d − that mean) for p's logits, and q − p for q's.
    """
    weight = 2 * objective.kl_weight  # the caller halves everything, for the mean of two cross-entropies
    forth, back = (weight / 2, weight / 2) if objective.symmetric else (weight, 0)
    p, q = first.numerators, second.numerators
    ratio = first.sums / second.sums

    pulled = p * difference
    under_p = LN2 * pulled.sum(0) / first.sums
    kl = under_p - (first.log_norm - second.log_norm)
    under_q = torch.zeros_like(under_p)
    if back:
        pushed = difference.mul_(q)
        under_q = LN2 * pushed.sum(0) / second.sums
        kl = (under_p - under_q) / 2
        pulled.addcmul_(q, ratio.to(q.dtype), value=-1 / LN2)  # forth and back are equal, so they share a term

    q.addcmul_(q, (forth + back * under_q).to(q.dtype)).addcdiv_(p, ratio.to(p.dtype), value=-forth)
    if back:
        q.sub_(pushed, alpha=back * LN2)
    p.addcmul_(p, (back - forth * under_p).to(p.dtype)).add_(pulled, alpha=forth * LN2)
    return kl
