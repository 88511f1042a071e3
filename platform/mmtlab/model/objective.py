"""The training objective of every method: ImCo's equation 11, with the terms that a job switches on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from mmtlab.job.settings import Loss
from mmtlab.model.batch import Batch
from mmtlab.model.image_losses import contrastive_loss, transport_loss
from mmtlab.model.kernels import product
from mmtlab.model.network import Network
from mmtlab.model.token_loss import Objective, full_precision, token_loss

TERMS = ("loss", "nll", "ce", "ce_second", "kl", "ot", "itc", "cosine_paired", "cosine_unrelated")
Terms = dict[str, Tensor]  # scalars under some of those names; `loss` is the one to minimise


class Contrast(NamedTuple):
    """What ITC reads of each row."""

    image: Tensor  # (rows, width)
    text: Tensor  # (rows, width)
    identity: Tensor  # (rows,)
    live: Tensor  # (rows,), false in filler rows


def objective(network: Network, batch: Batch, scales: Tensor, loss: Loss, fixed_shapes: bool) -> Terms:
    """One micro-batch's share of each term.

    `scales` holds 1 / tokens and 1 / sentences of the whole update, so that the shares add up to means.
    With `fixed_shapes` nothing here reads the device or depends on the values for a shape.
    """
    terms, contrast = row_terms(network, batch, scales, loss, fixed_shapes)
    if contrast is None:
        return terms
    itc = contrast_terms(contrast, scales, loss)
    return terms | itc | {"loss": terms["loss"] + itc["loss"]}


def row_terms(
    network: Network, batch: Batch, scales: Tensor, loss: Loss, fixed_shapes: bool
) -> tuple[Terms, Contrast | None]:
    """The terms that are sums over rows, which is all but ITC, and what ITC needs if it is on."""
    per_token, per_sentence = scales
    images, mask = batch.images, batch.target_mask
    states, memory = network(batch.source, batch.source_mask, batch.target, images)
    passes = [states]  # each (rows, target length, width)
    if loss.second_pass != "none":
        if loss.second_pass == "text":
            images = None
        elif loss.second_pass == "drawn" and images and images.alpha is not None:
            images = images._replace(alpha=torch.ones_like(images.alpha))
        passes.append(network(batch.source, batch.source_mask, batch.target, images)[0])

    kept = slice(None) if fixed_shapes else _without_most_padding(mask.flatten())
    total, sums = token_loss(
        [states.flatten(0, 1)[kept] for states in passes],
        network.backbone.output_weight,
        batch.target.flatten()[kept],
        mask.flatten()[kept] * per_token,
        Objective(loss.label_smoothing, loss.kl, symmetric=loss.second_pass != "text"),
    )
    names = ("nll", "ce", "ce_second", "kl") if len(passes) == 2 else ("nll", "ce")
    terms = dict(zip(names, sums, strict=False))

    live = mask[:, 0]
    if memory.pair is not None:
        with full_precision(mask.device):
            terms |= _pair_terms(memory.pair, live * per_sentence, loss, fixed_shapes)
        if loss.ot:
            total = total + loss.ot * terms["ot"]
    contrast = None
    if memory.summary is not None and loss.itc:
        pooled = (passes[-1].float() * mask[:, :, None]).sum(1)  # the NMT branch's, which has not seen the image
        contrast = Contrast(network.backbone.bridge(memory.summary), pooled, batch.identity, live)
    return {"loss": total, **terms}, contrast


def contrast_terms(contrast: Contrast, scales: Tensor, loss: Loss) -> Terms:
    """ITC over one whole micro-batch, whose rows are each other's negatives."""
    with full_precision(scales.device):
        itc = contrastive_loss(*contrast, loss.itc_temperature) @ (contrast.live * scales[1])
    return {"loss": loss.itc * itc, "itc": itc}


def _without_most_padding(mask: Tensor) -> Tensor:
    """The tokens' positions, and padding up to a multiple of 16, since oneDNN compiles a kernel for each shape."""
    tokens = int(mask.sum())
    return (~mask).argsort(stable=True)[: tokens + -tokens % 16]


def _pair_terms(pair: tuple[Tensor, Tensor], per_row: Tensor, loss: Loss, fixed_shapes: bool) -> Terms:
    real, drawn = pair
    real_mean, drawn_mean = (normalize(side.detach().mean(1).float(), dim=-1) for side in (real, drawn))
    terms = {
        "cosine_paired": (real_mean * drawn_mean).sum(-1) @ per_row,
        "cosine_unrelated": (real_mean * drawn_mean.roll(1, 0)).sum(-1) @ per_row,
    }
    if loss.ot:
        terms["ot"] = transport_loss(real, drawn, loss.ot_solver, loss.ot_entropy, fixed_shapes) @ per_row
    return terms


def sentence_nll(network: Network, batch: Batch) -> Tensor:
    """Each row's negative log-likelihood, summed over its target tokens."""
    states, _ = network(batch.source, batch.source_mask, batch.target, batch.images)
    chunk = 256 if states.is_cpu else 4096
    losses = [
        cross_entropy(product(some, network.backbone.output_weight).float(), gold, reduction="none")
        for some, gold in zip(states.flatten(0, 1).split(chunk), batch.target.flatten().split(chunk), strict=True)
    ]
    return (torch.cat(losses).view_as(batch.target) * batch.target_mask).sum(1)
