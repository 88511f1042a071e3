"""ImCo's losses on images: optimal transport (equations 4 and 5) and ITC (equation 10). Each gives one value a row."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

SINKHORN_STEPS = 50


def transport_loss(real: Tensor, drawn: Tensor, solver: str, entropy: float, capturable: bool = False) -> Tensor:
    """Σ T·C between two sets of patches (batch, patches, width), with C = 1 − cosine and mass ∝ norm."""
    real, drawn = real.float(), drawn.float()
    if real.shape[1] == drawn.shape[1] == 1:  # one plan exists; and on a GPU, products of this shape need a compiler
        return 1 - cosine_similarity(real[:, 0], drawn[:, 0], eps=1e-6)
    real_norm, drawn_norm = (patches.norm(dim=-1).clamp_min(1e-6) for patches in (real, drawn))
    cost = 1 - real @ drawn.mT / (real_norm[:, :, None] * drawn_norm[:, None, :])
    with torch.no_grad():  # the plan is optimal, so the gradient is taken through the cost alone
        mu, nu = normalize(real_norm, p=1, dim=-1), normalize(drawn_norm, p=1, dim=-1)
    if solver == "relaxed":  # each real patch moves whole to its nearest drawn one
        return (mu * cost.amin(-1)).sum(-1)
    plan = (fixed_step_plan if capturable else pot_plan)(cost.detach(), mu, nu, entropy)
    return (plan * cost).sum((1, 2))


def pot_plan(cost: Tensor, mu: Tensor, nu: Tensor, entropy: float) -> Tensor:
    import ot

    return ot.solve_batch(cost, entropy, mu, nu, max_iter=SINKHORN_STEPS, method="sinkhorn", grad="detach").plan


def fixed_step_plan(cost: Tensor, mu: Tensor, nu: Tensor, entropy: float) -> Tensor:
    """POT's iteration without its test for convergence, which reads the device and so cannot be in a CUDA graph."""
    kernel, v = (-cost / entropy).exp(), torch.ones_like(nu)[:, None, :]
    for _ in range(SINKHORN_STEPS):
        u = mu[:, None, :] / (v @ kernel.mT)
        v = nu[:, None, :] / (u @ kernel)
    return u.mT * kernel * v


def contrastive_loss(image: Tensor, text: Tensor, identity: Tensor, live: Tensor, temperature: float) -> Tensor:
    """InfoNCE in both directions, summed. Filler rows, and rows with the same image, are not negatives."""
    logits = normalize(image.float(), dim=-1) @ normalize(text.float(), dim=-1).T / temperature
    negative = (identity[:, None] != identity) & live[:, None] & live
    own = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
    logits = logits.masked_fill(~(negative | own), -torch.inf)
    return -(logits.log_softmax(1).diagonal() + logits.log_softmax(0).diagonal())
