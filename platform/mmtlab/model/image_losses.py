"""ImCo's losses on images: optimal transport, OT (equations 4 and 5), and image-text contrast, ITC (equation 10)."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from mmtlab.model.passes import AcrossRows, Losses, Passes
from mmtlab.model.token_loss import full_precision

SINKHORN_STEPS = 50
COSINES = ("cosine_paired", "cosine_unrelated")  # what `transport` logs


def transport(passes: Passes) -> Losses:
    """`ot` between the two sets of patches in `Memory.pair`, and how alike their means are."""
    if passes.memory.pair is None:
        return {}
    settings = passes.settings
    real, drawn = passes.memory.pair
    real_mean, drawn_mean = (normalize(side.float().mean(1), dim=-1) for side in (real, drawn))  # (rows, width)
    losses: dict[str, Tensor | AcrossRows] = {
        "cosine_paired": (real_mean * drawn_mean).sum(-1).detach(),
        "cosine_unrelated": (real_mean * drawn_mean.roll(1, 0)).sum(-1).detach(),
    }
    if settings.ot:
        with full_precision(real.device):
            cost = transport_loss(real, drawn, settings.ot_solver, settings.ot_entropy)
        spread = partial(_with_spread, settings.ot_spread)
        losses["ot"] = AcrossRows(spread, (cost, real_mean, drawn_mean)) if settings.ot_spread else cost
    return losses


def contrast(passes: Passes) -> Losses:
    """`itc` between `Memory.summary` and the last pass's states, which in ImCo have not seen the image."""
    if passes.memory.summary is None or not passes.settings.itc:
        return {}
    image = passes.backbone.bridge(passes.memory.summary)
    text = (passes.states[-1].float() * passes.batch.target_mask[:, :, None]).sum(1)
    return {"itc": AcrossRows(partial(contrastive_loss, temperature=passes.settings.itc_temperature), (image, text))}


def transport_loss(real: Tensor, drawn: Tensor, solver: str, entropy: float) -> Tensor:
    """(rows,): Σ T·C between two sets of patches (rows, patches, width), with C = 1 − cosine and mass ∝ norm."""
    real, drawn = real.float(), drawn.float()
    if real.shape[1] == drawn.shape[1] == 1:  # one plan exists; and on a GPU, products of this shape need a compiler
        return 1 - cosine_similarity(real[:, 0], drawn[:, 0], eps=1e-6)
    real_norm, drawn_norm = (patches.norm(dim=-1).clamp_min(1e-6) for patches in (real, drawn))
    cost = 1 - real @ drawn.mT / (real_norm[:, :, None] * drawn_norm[:, None, :])
    with torch.no_grad():  # the plan is optimal, so the gradient is taken through the cost alone
        mu, nu = normalize(real_norm, p=1, dim=-1), normalize(drawn_norm, p=1, dim=-1)
    if solver == "relaxed":  # each real patch moves whole to its nearest drawn one
        return (mu * cost.amin(-1)).sum(-1)
    return (_sinkhorn_plan(cost.detach(), mu, nu, entropy) * cost).sum((1, 2))


def _sinkhorn_plan(cost: Tensor, mu: Tensor, nu: Tensor, entropy: float) -> Tensor:
    """The tests hold it to POT's, whose check for convergence reads the device and so cannot be in a CUDA graph."""
    kernel, v = (-cost / entropy).exp(), torch.ones_like(nu)[:, None, :]
    for _ in range(SINKHORN_STEPS):
        u = mu[:, None, :] / (v @ kernel.mT)
        v = nu[:, None, :] / (u @ kernel)
    return u.mT * kernel * v


def spread_loss(real: Tensor, drawn: Tensor, negatives: Tensor) -> Tensor:
    """(rows,): the mean of c + c² over the cosines c of a row's real image with the other rows' drawn ones.

    Transport alone is least when all images look alike. A part that they all share lowers it by c, which the first
    term gives back. The second then makes that part a loss, and so too a split into two opposite groups.
    """
    cosines = real @ drawn.T
    return ((cosines + cosines.square()) * negatives).sum(1) / negatives.sum(1).clamp_min(1)


def _with_spread(weight: float, cost: Tensor, real: Tensor, drawn: Tensor, negatives: Tensor) -> Tensor:
    """A row with nothing to keep apart from has no loss, or batches of one image would collapse all the same."""
    return cost * negatives.any(1) + weight * spread_loss(real, drawn, negatives)


def contrastive_loss(image: Tensor, text: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """(rows,): InfoNCE in both directions, summed."""
    logits = normalize(image.float(), dim=-1) @ normalize(text.float(), dim=-1).T / temperature
    own = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
    logits = logits.masked_fill(~(negatives | own), -torch.inf)
    return -(logits.log_softmax(1).diagonal() + logits.log_softmax(0).diagonal())
