"""The output layer, label-smoothed cross-entropy and KL (ImCo's equation 9), with their gradients.

Logits are far the largest tensors of a step. They are made a chunk of positions at a time, turned
into their own gradient at once, and never kept for the backward pass.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmtlab.model.kernels import outer_sum, product


class Objective(NamedTuple):
    smoothing: float
    kl_weight: float = 0
    symmetric: bool = False  # the mean of both directions, else KL(first ‖ second)


def token_loss(
    states: list[Tensor], weight: Tensor, targets: Tensor, scale: Tensor, objective: Objective
) -> tuple[Tensor, Tensor]:
    """The mean of the passes' cross-entropies plus the weighted KL, summed over positions with weights `scale`.

    `states` holds one or two passes, each (positions, width). The second result is not differentiable:
    the same sums for the first pass's NLL, each pass's cross-entropy and the KL.
    """
    kind = weight.device.type
    if kind == "meta" or not torch.is_autocast_enabled(kind):
        return _TokenLoss.apply(torch.stack(states), weight, targets, scale, objective, weight.dtype)
    dtype = torch.get_autocast_dtype(kind)
    with torch.autocast(kind, enabled=False):
        return _TokenLoss.apply(torch.stack(states).float(), weight, targets, scale, objective, dtype)


class _TokenLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        targets: Tensor,
        scale: Tensor,
        objective: Objective,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        passes, positions, _ = states.shape
        smoothing, low, mean_weight = objective.smoothing, weight.to(dtype), weight.mean(0)
        scaled = states * (scale / passes)[:, None]
        d_states, terms = torch.empty_like(states), states.new_zeros(4, positions)
        d_weight = (
            torch.zeros_like(weight.T, memory_format=torch.contiguous_format) if ctx.needs_input_grad[1] else None
        )
        chunk = 256 if states.is_cpu else max(256, (1 << 26) // len(weight))
        for start in range(0, positions, chunk):
            span = slice(start, start + chunk)
            gold = targets[span, None]
            logits = [product(state[span].to(dtype), low).to(states.dtype) for state in states]
            difference = logits[0] - logits[1] if passes == 2 else None
            log_norms = []
            for index, z in enumerate(logits):
                gold_logit, top = z.gather(1, gold)[:, 0], z.amax(-1)
                log_norms.append(top - torch.softmax(z, -1, out=z).amax(-1).log())
                nll, uniform = log_norms[index] - gold_logit, log_norms[index] - states[index, span] @ mean_weight
                terms[1 + index, span] = nll.lerp(uniform, smoothing)
                if index == 0:
                    terms[0, span] = nll
            probabilities = logits
            if difference is not None:
                terms[3, span] = _add_kl_gradient(probabilities, difference, log_norms[0] - log_norms[1], objective)
            for index, d_logits in enumerate(probabilities):
                d_logits = d_logits.scatter_add_(1, gold, d_logits.new_full(gold.shape, smoothing - 1)).to(dtype)
                d_states[index, span] = product(d_logits, low.T)
                if d_weight is not None:
                    d_weight += outer_sum(scaled[index, span].to(dtype), d_logits)
        # Smoothing takes the same amount from every logit's gradient, which needs no pass over them.
        d_states.sub_(mean_weight, alpha=smoothing).mul_((scale / passes)[:, None])
        if d_weight is not None:
            d_weight = d_weight.T - scaled.sum((0, 1)) * (smoothing / len(weight))
        ctx.gradients = d_states, d_weight
        sums = terms @ scale
        ctx.mark_non_differentiable(sums)
        return (sums[1] + sums[2]) / passes + objective.kl_weight * sums[3], sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if gradient is None else gradient * grad for gradient in ctx.gradients), None, None, None, None


def _add_kl_gradient(probabilities: list[Tensor], difference: Tensor, norm_gap: Tensor, objective: Objective) -> Tensor:
    """Add the KL's gradient to p and q in place, and return the KL. log p − log q = difference − norm_gap."""
    p, q = probabilities
    weight = 2 * objective.kl_weight  # the caller halves everything, for the mean of two cross-entropies
    # ∂KL(p‖q) is p·(difference − its mean under p) for p's logits, and q − p for q's.
    gap, pulled = p - q, p * difference
    under_p = pulled.sum(-1, keepdim=True)
    if not objective.symmetric:
        p.mul_(1 - weight * under_p).add_(pulled, alpha=weight)
        q.sub_(gap, alpha=weight)
        return under_p[:, 0] - norm_gap
    pushed = difference.mul_(q)
    under_q = pushed.sum(-1, keepdim=True)
    p.mul_(1 - weight / 2 * under_p).add_(pulled.add_(gap), alpha=weight / 2)
    q.mul_(1 + weight / 2 * under_q).sub_(pushed.add_(gap), alpha=weight / 2)
    return (under_p - under_q)[:, 0] / 2
