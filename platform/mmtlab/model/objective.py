"""The training objective: the translation loss of one or two passes, and the weighted losses that a method returns."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mmtlab.errors import InputError
from mmtlab.job.settings import Loss
from mmtlab.model.batch import Batch, Examples, by_length
from mmtlab.model.interfaces import Memory
from mmtlab.model.network import Network
from mmtlab.model.passes import AcrossRows, Losses, Passes
from mmtlab.model.text_path import guided
from mmtlab.model.token_loss import Objective, full_precision, token_loss
from mmtlab.products import product

TOKEN_TERMS = ("nll", "ce", "ce_second", "kl")
Terms = dict[str, Tensor]  # scalars by name; `loss` is the one to minimise


class Pending(NamedTuple):
    """The losses that wait for the rest of their micro-batch."""

    losses: dict[str, AcrossRows]
    identity: Tensor  # (rows,)
    live: Tensor  # (rows,), false in filler rows

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for loss in self.losses.values() for tensor in loss.inputs]

    @staticmethod
    def joined(parts: list["Pending"]) -> "Pending":
        losses = {}
        for name, (function, _) in parts[0].losses.items():
            columns = zip(*(part.losses[name].inputs for part in parts), strict=True)
            losses[name] = AcrossRows(function, tuple(map(torch.cat, columns)))
        return Pending(losses, torch.cat([part.identity for part in parts]), torch.cat([part.live for part in parts]))


def term_names(network: Network) -> tuple[str, ...]:
    """Every term that this network's objective may have, `loss` first."""
    own = (*network.fusion.loss_weights, *network.fusion.logged) if network.fusion else ()
    return "loss", *TOKEN_TERMS, *own


def objective(network: Network, batch: Batch, scales: Tensor, loss: Loss, fixed_shapes: bool) -> Terms:
    """One micro-batch's share of each term.

    `scales` holds 1 / tokens and 1 / sentences of the whole update, so that the shares add up to means.
    With `fixed_shapes` nothing here reads the device or depends on the values for a shape.
    """
    terms, pending = row_terms(network, batch, scales, loss, fixed_shapes)
    if not pending.losses:
        return terms
    across = across_terms(pending, scales, loss)
    return terms | across | {"loss": terms["loss"] + across["loss"]}


def row_terms(network: Network, batch: Batch, scales: Tensor, loss: Loss, fixed_shapes: bool) -> tuple[Terms, Pending]:
    """The terms that are sums over rows, and the losses that compare rows."""
    mask = batch.target_mask
    states, memory = _passes(network, network.for_training(batch), loss.second_pass)

    kept = slice(None) if fixed_shapes else _without_most_padding(mask.flatten())
    total, sums = token_loss(
        [each.flatten(0, 1)[kept] for each in states],
        network.backbone.output_weight,
        batch.target.flatten()[kept],
        mask.flatten()[kept] * scales[0],
        Objective(loss.label_smoothing, loss.kl, symmetric=loss.second_pass != "text"),
    )
    terms = dict(zip(TOKEN_TERMS if len(states) == 2 else TOKEN_TERMS[:2], sums, strict=False))

    passes = Passes(
        batch=batch,
        memory=memory,
        states=states,
        settings=loss,
        backbone=network.backbone,
        again=lambda images: network(batch._replace(images=images))[0],
        frozen=torch.no_grad()(lambda: network.as_pretrained()(batch)[0]),
    )
    own = _own_losses(network, passes)
    shares = {name: _share(name, values, mask, scales) for name, values in own.items() if isinstance(values, Tensor)}
    waiting = {name: values for name, values in own.items() if isinstance(values, AcrossRows)}
    return {"loss": _weighted(shares, loss, total), **terms, **shares}, Pending(waiting, batch.identity, mask[:, 0])


def across_terms(pending: Pending, scales: Tensor, loss: Loss) -> Terms:
    """The losses that compare rows, over one whole micro-batch."""
    identity, live = pending.identity, pending.live
    negatives = (identity[:, None] != identity) & live[:, None] & live  # (rows, rows)
    with full_precision(scales.device):
        shares = {
            name: _share(name, function(*inputs, negatives), live[:, None], scales)
            for name, (function, inputs) in pending.losses.items()
        }
    return {"loss": _weighted(shares, loss, scales.new_zeros(())), **shares}


def _passes(network: Network, batch: Batch, second_pass: str) -> tuple[list[Tensor], Memory]:
    """The decoder's states in each pass, (rows, target length, width), and the first pass's memory."""
    if second_pass == "dropout" and network.fusion is None and batch.source.is_cuda:  # half as many kernels
        both, memory = network(batch.twice())
        return list(both.chunk(2)), Memory(memory.states.chunk(2)[0], batch.source_mask)
    first, memory = network(batch)
    if second_pass == "none":
        return [first], memory
    return [first, network(_for_second_pass(batch, second_pass))[0]], memory


def _for_second_pass(batch: Batch, kind: str) -> Batch:
    images = batch.images
    if kind == "text":
        return batch._replace(images=None)
    if kind == "drawn" and images and images.alpha is not None:
        return batch._replace(images=images._replace(alpha=torch.ones_like(images.alpha)))
    return batch


def _own_losses(network: Network, passes: Passes) -> Losses:
    if (fusion := network.fusion) is None:
        return {}
    own = {**fusion.losses(passes), **(fusion.image_losses(passes) if passes.batch.images else {})}
    if unknown := sorted(own.keys() - {*fusion.loss_weights, *fusion.logged}):
        raise InputError(f"{type(fusion).__name__} returns the loss '{unknown[0]}'. Add it to its `loss_weights`.")
    return own


def _share(name: str, values: Tensor, mask: Tensor, scales: Tensor) -> Tensor:
    """These rows' part of the update's mean. `mask` is the target's."""
    if values.shape == mask.shape:
        return torch.where(mask, values.float(), 0).sum() * scales[0]
    if values.shape in ((), mask.shape[:1]):
        return torch.where(mask[:, 0], values.float(), 0).sum() * scales[1]
    raise InputError(
        f"The loss '{name}' has the shape {tuple(values.shape)}. Give one value for each row, "
        "one for each target position, or a single one."
    )


def _weighted(shares: Terms, loss: Loss, total: Tensor) -> Tensor:
    for name, share in shares.items():
        if weight := loss.weight(name):
            total = total + weight * share
    return total


def _without_most_padding(mask: Tensor) -> Tensor:
    """The tokens' positions, and padding up to a multiple of 16, since oneDNN compiles a kernel for each shape."""
    tokens = int(mask.sum())
    return (~mask).argsort(stable=True)[: tokens + -tokens % 16]


def sentence_nll(network: Network, batch: Batch, guidance: float = 1) -> Tensor:
    """Each row's negative log-likelihood, summed over its target tokens."""
    states, _ = (network if batch.images else network.text_path())(batch)
    if batch.images and guidance != 1:
        states = guided(network.text_path()(batch._replace(images=None))[0], states, guidance)
    weight = network.backbone.output_weight
    chunk = 256 if states.is_cpu else 4096
    losses = [
        cross_entropy(product(some, weight).float(), gold, reduction="none")
        for some, gold in zip(states.flatten(0, 1).split(chunk), batch.target.flatten().split(chunk), strict=True)
    ]
    return (torch.cat(losses).view_as(batch.target) * batch.target_mask).sum(1)


@torch.inference_mode()
def log_probabilities(network: Network, examples: Examples, guidance: float = 1) -> np.ndarray:
    """Of each row's whole target, its end token included, in nats."""
    lengths = np.maximum(examples.source.lengths, examples.target.lengths)
    found = np.empty(len(lengths))
    for rows in by_length(lengths, 2048):
        found[rows] = -sentence_nll(network, examples.batch(rows), guidance).cpu().numpy()
    return found
