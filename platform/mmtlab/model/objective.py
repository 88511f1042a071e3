"""The training objective of every method: ImCo's equation 11, with the terms that a job switches on."""

from contextlib import nullcontext

import torch
from torch import Tensor

from mmtlab.job.settings import Loss
from mmtlab.model.batch import Batch
from mmtlab.model.image_losses import contrastive_loss, transport_loss
from mmtlab.model.kernels import product
from mmtlab.model.network import Network
from mmtlab.model.token_loss import Objective, token_loss

TERMS = ("loss", "nll", "ce", "ce_second", "kl", "ot", "itc", "cosine_paired", "cosine_unrelated")


def objective(network: Network, batch: Batch, scales: Tensor, loss: Loss, fixed_shapes: bool) -> dict[str, Tensor]:
    """One micro-batch's share of each term; `loss` is the one to minimise.

    `scales` holds 1 / tokens and 1 / sentences of the whole update, so that the shares add up to means.
    With `fixed_shapes` nothing here reads the device or depends on the values for a shape.
    """
    text, images, mask = (batch.source, batch.source_mask, batch.target), batch.images, batch.target_mask
    states, memory = network(*text, images)
    passes = [states]
    if loss.second_pass != "none":
        if loss.second_pass == "drawn" and images and images.alpha is not None:
            images = images._replace(alpha=torch.ones_like(images.alpha))
        passes.append(network(*text, None if loss.second_pass == "text" else images)[0])

    # Without fixed shapes, skip the padding, but for enough to keep the shapes few: each costs a kernel's compilation.
    kept = slice(None) if fixed_shapes else (~mask).flatten().argsort(stable=True)[: -(-int(mask.sum()) // 64) * 64]
    total, sums = token_loss(
        [states.flatten(0, 1)[kept] for states in passes],
        network.backbone.output_weight,
        batch.target.flatten()[kept],
        mask.flatten()[kept] * scales[0],
        Objective(loss.label_smoothing, loss.kl, symmetric=loss.second_pass != "text"),
    )
    terms = dict(zip(("nll", "ce", "ce_second", "kl")[: 2 * len(passes)], sums, strict=False))

    live = mask[:, 0]
    per_row = live * scales[1]
    summary = None if memory.summary is None or not loss.itc else network.backbone.bridge(memory.summary)
    with nullcontext() if mask.is_meta else torch.autocast(mask.device.type, enabled=False):
        if memory.pair is not None:
            real, drawn = (torch.nn.functional.normalize(side.detach().float().mean(1), dim=-1) for side in memory.pair)
            terms["cosine_paired"] = (real * drawn).sum(-1) @ per_row
            terms["cosine_unrelated"] = (real * drawn.roll(1, 0)).sum(-1) @ per_row
            if loss.ot:
                terms["ot"] = (
                    transport_loss(memory.pair[0], memory.pair[1], loss.ot_solver, loss.ot_entropy, fixed_shapes)
                    @ per_row
                )
                total = total + loss.ot * terms["ot"]
        if summary is not None:
            pooled = (passes[-1] * mask[:, :, None]).sum(1)  # the NMT branch's, which has not seen the image
            terms["itc"] = contrastive_loss(summary, pooled, batch.identity, live, loss.itc_temperature) @ per_row
            total = total + loss.itc * terms["itc"]
    return {"loss": total, **terms}


def sentence_nll(network: Network, batch: Batch) -> Tensor:
    """Each row's negative log-likelihood, summed over its target tokens."""
    states, _ = network(batch.source, batch.source_mask, batch.target, batch.images)
    weight, targets = network.backbone.output_weight, batch.target.flatten()
    chunk = 256 if states.is_cpu else 4096
    losses = [
        torch.nn.functional.cross_entropy(product(some, weight).float(), gold, reduction="none")
        for some, gold in zip(states.flatten(0, 1).split(chunk), targets.split(chunk), strict=True)
    ]
    return (torch.cat(losses).view_as(batch.target) * batch.target_mask).sum(1)
