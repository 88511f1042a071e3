"""Batched beam search, over one network or an ensemble."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.model.batch import Sentences, by_length
from mmtlab.model.interfaces import Memory
from mmtlab.model.kernels import product
from mmtlab.model.network import Network
from mmtlab.vision.pictures import Pictures

BLOCK = 64


class Hypothesis(NamedTuple):
    score: float  # log-probability / length ** penalty
    tokens: list[int]  # without the end token


@torch.inference_mode()
def search(
    members: Sequence[tuple[Network, Pictures | None]],
    source: Sentences,
    beam: int,
    length_penalty: float,
    advance: Callable[[int], object] = lambda rows: None,
    max_tokens: int = MAX_TOKENS,
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, best first. No sentence's result depends on the others."""
    device = source.ids.device
    heads = [_Head(network.backbone.output_weight) for network, _ in members]
    # Big models hold far more for each beam, and a GPU wants more rows at once.
    rows_at_once = max(
        1, (1024 if device.type == "cpu" else 8192) * 10_000 // max(10_000, len(heads[0].weight)) // beam
    )
    results: list[list[Hypothesis]] = [[] for _ in source.lengths]
    for rows in by_length(source.lengths, 32 * rows_at_once, min(rows_at_once, 512)):
        tokens, mask = source.padded(rows)
        memories = [
            net.encode(tokens, mask, pictures.images(rows, device) if pictures else None) for net, pictures in members
        ]
        limits = torch.from_numpy(np.minimum(2 * source.lengths[rows] + 50, max_tokens)).to(device)
        found = _search_batch([net for net, _ in members], heads, memories, limits, beam, length_penalty)
        for row, hypotheses in zip(rows, found, strict=True):
            results[row] = sorted(hypotheses, reverse=True)[:beam]
        advance(len(rows))
    return results


class _Head:
    """The output layer, rounded up to whole blocks with tokens that are never chosen."""

    def __init__(self, weight: Tensor) -> None:
        extra = -len(weight) % BLOCK
        self.weight, self.size = pad(weight, (0, 0, 0, extra)), len(weight)

    def __call__(self, states: Tensor) -> Tensor:
        logits = product(states, self.weight)
        logits[:, self.size :] = -torch.inf
        return torch.log_softmax(logits, -1, out=logits)


def _search_batch(
    networks: list[Network], heads: list[_Head], memories: list[Memory], limits: Tensor, beam: int, penalty: float
) -> list[list[Hypothesis]]:
    count, device, end = len(limits), limits.device, networks[0].end
    decoders = [network.backbone.start(memory, beam) for network, memory in zip(networks, memories, strict=True)]
    finished: list[list[Hypothesis]] = [[] for _ in range(count)]
    sentences, ended = torch.arange(count, device=device), torch.zeros(count, dtype=torch.long, device=device)
    history = torch.full((count * beam, 1), networks[0].start, device=device)
    scores = pad(torch.zeros(count, 1, device=device), (0, beam - 1), value=-torch.inf)
    soonest = int(limits.min())
    for length in range(1, int(limits.max()) + 1):
        each = [head(decoder.step(history[:, -1])) for head, decoder in zip(heads, decoders, strict=True)]
        log_probs = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        if length == 1:
            log_probs[:, end] = -torch.inf
        if length >= soonest:  # a sentence at its limit can only end
            others = torch.arange(log_probs.shape[1], device=device) != end
            log_probs.masked_fill_((limits <= length).repeat_interleave(beam)[:, None] & others, -torch.inf)
        best, parents, tokens = _best(log_probs, scores, 2 * beam)
        parents += beam * torch.arange(len(parents), device=device)[:, None]

        ends = (tokens[:, :beam] == end) & best[:, :beam].isfinite()
        at, rank = ends.nonzero(as_tuple=True)
        done = zip(
            sentences[at].tolist(), best[at, rank].tolist(), history[parents[at, rank], 1:].tolist(), strict=True
        )
        for sentence, score, ids in done:
            finished[sentence].append(Hypothesis(score / length**penalty, ids))
        ended += ends.sum(1)

        scores, going = best.masked_fill(tokens == end, -torch.inf).topk(beam)
        parents, tokens = parents.gather(1, going), tokens.gather(1, going)
        active = ((ended < beam) & (limits > length)).nonzero()[:, 0]
        if not len(active):
            break
        shrinks = len(active) < len(sentences)
        sentences, ended, limits, scores, parents, tokens = (
            values[active] for values in (sentences, ended, limits, scores, parents, tokens)
        )
        history = torch.cat([history[parents.flatten()], tokens.view(-1, 1)], 1)
        for decoder in decoders:
            decoder.select(parents.flatten(), active if shrinks else None)
    return finished


def _best(log_probs: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each sentence's best continuations: their scores, beams and tokens.

    The best `count` tokens lie in the `count` blocks with the best maxima, and a maximum costs far less than a sort.
    """
    sentences, beam = scores.shape
    blocks = log_probs.view(sentences, -1, BLOCK)
    per_beam = blocks.shape[1] // beam
    offsets = scores.repeat_interleave(per_beam, 1)
    chosen = (blocks.amax(-1) + offsets).topk(min(count, blocks.shape[1])).indices
    rows = torch.arange(sentences, device=scores.device)[:, None]
    best, place = (blocks[rows, chosen] + offsets[rows, chosen, None]).flatten(1).topk(count)
    block = chosen.gather(1, place // BLOCK)
    return best, block // per_beam, block % per_beam * BLOCK + place % BLOCK
