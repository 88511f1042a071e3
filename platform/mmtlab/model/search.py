"""Batched beam search, over one network or an ensemble."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.lanes import open_lanes
from mmtlab.model.batch import Sentences, by_length
from mmtlab.model.interfaces import Decoding, Seats, Survivors
from mmtlab.model.network import Network
from mmtlab.model.text_path import GuidedDecoding
from mmtlab.products import product
from mmtlab.vision.pictures import Images, Pictures

BLOCK = 64
Member = tuple[Network, Pictures | None]  # of an ensemble


class Hypothesis(NamedTuple):
    score: float  # log-probability / length ** penalty
    tokens: list[int]  # without the end token


def search(
    members: Sequence[Member],
    source: Sentences,
    beam: int,
    length_penalty: float,
    advance: Callable[[int], object] = lambda rows: None,
    max_tokens: int = MAX_TOKENS,
    guidance: float = 1,
    margin: float | None = None,
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, best first. No sentence's result depends on the others.

    A hypothesis is given up when its log-probability falls more than `margin` under that of its sentence's best.
    """
    device, first = source.ids.device, members[0][0]
    with torch.inference_mode():
        heads = [_Head(network.backbone.output_weight) for network, _ in members]
    limits = np.minimum(2 * source.lengths + 50, min(max_tokens, first.backbone.longest))

    @torch.inference_mode()
    def search_rows(rows: np.ndarray) -> list[list[Hypothesis]]:
        tokens, mask = source.padded(rows)
        decoders = [
            _start(network, tokens, mask, pictures.images(rows, device) if pictures else None, guidance)
            for network, pictures in members
        ]
        beams = _Beams(torch.from_numpy(limits[rows]).to(device), beam, margin, first.start, first.end)
        return _search_batch(decoders, heads, beams, length_penalty)

    # Big models hold far more for each beam, and a GPU wants more rows at once.
    beams_at_once = (1024 if device.type == "cpu" else 8192) * 10_000 // max(10_000, len(heads[0].weight))
    rows_at_once = max(1, beams_at_once // beam)
    batches = list(by_length(source.lengths, 32 * rows_at_once, min(rows_at_once, 512)))
    on_lanes = device.type == "cpu" and all(network.thread_safe for network, _ in members)
    results: list[list[Hypothesis]] = [[] for _ in source.lengths]
    with open_lanes(len(batches) if on_lanes and batches else 1) as lanes:
        for rows, found in zip(batches, lanes(search_rows, batches), strict=True):
            for row, hypotheses in zip(rows, found, strict=True):
                results[row] = sorted(hypotheses, reverse=True)[:beam]
            advance(len(rows))
    return results


def _start(network: Network, source: Tensor, mask: Tensor, images: Images | None, guidance: float) -> Decoding:
    if images is None:
        network = network.text_path()
    decoding = network.backbone.start(network.encode(source, mask, images))
    if images is None or guidance == 1:
        return decoding
    return GuidedDecoding(_start(network, source, mask, None, 1), decoding, guidance)


class _Head:
    """The output layer, rounded up to whole blocks with tokens that are never chosen."""

    def __init__(self, weight: Tensor) -> None:
        self.size = len(weight)
        self.weight = pad(weight, (0, 0, 0, -self.size % BLOCK))

    def __call__(self, states: Tensor) -> Tensor:
        logits = product(states, self.weight)
        logits[:, self.size :] = -torch.inf
        return torch.log_softmax(logits, -1, out=logits)


class _Continuations(NamedTuple):
    """Each (sentences, count), best first."""

    scores: Tensor
    parents: Tensor  # the rows that they go on from
    tokens: Tensor


class _Beams:
    """The hypotheses of a batch. A sentence begins with one beam, and leaves the tensors when it has ended."""

    def __init__(self, limits: Tensor, beam: int, margin: float | None, start: int, end: int) -> None:
        count, device = len(limits), limits.device
        self.beam = beam
        self.margin = margin
        self.end = end
        self.finished: list[list[Hypothesis]] = [[] for _ in range(count)]
        self.sentences = torch.arange(count, device=device)  # (sentences,): their places in `finished`
        self.limits = limits  # (sentences,): their greatest lengths
        self.ended = torch.zeros_like(self.sentences)  # (sentences,): their finished hypotheses
        self.scores = torch.zeros(count, 1, device=device)  # (sentences, seats): -inf where a seat is empty
        self.best_ended = torch.full_like(self.scores, -torch.inf)  # (sentences, 1): a log-probability
        self.seats = Seats.of(self.scores.isfinite())
        self.history = torch.full((count, 1), start, device=device)  # (rows, length)

    @property
    def length(self) -> int:
        """Of a hypothesis with its next token."""
        return self.history.shape[1]

    def forbid(self, log_probs: Tensor) -> None:
        """No translation is empty, and one at its limit can only end."""
        if self.length == 1:
            log_probs[:, self.end] = -torch.inf
        at_limit = self.limits <= self.length
        if at_limit.any():
            at_limit = at_limit[self.seats.taken // self.scores.shape[1]]
            others = torch.arange(log_probs.shape[1], device=log_probs.device) != self.end
            log_probs.masked_fill_(at_limit[:, None] & others, -torch.inf)

    def prune(self, best: _Continuations) -> _Continuations:
        """Give up the continuations that trail the best hypothesis, ended or not, by more than the margin."""
        if self.margin is None:
            return best
        leader = torch.maximum(best.scores[:, :1], self.best_ended)
        scores = best.scores.masked_fill(best.scores < leader - self.margin, -torch.inf)
        ended = scores.masked_fill(best.tokens != self.end, -torch.inf)[:, : self.beam]
        self.best_ended = torch.maximum(self.best_ended, ended.amax(1, keepdim=True))
        return best._replace(scores=scores)

    def finish(self, best: _Continuations, penalty: float) -> None:
        """Keep the continuations that end, if they rank within the beam."""
        ends = ((best.tokens == self.end) & best.scores.isfinite())[:, : self.beam]
        at, rank = ends.nonzero(as_tuple=True)
        scores = best.scores[at, rank].tolist()
        histories = self.history[best.parents[at, rank], 1:].tolist()
        for sentence, score, tokens in zip(self.sentences[at].tolist(), scores, histories, strict=True):
            self.finished[sentence].append(Hypothesis(score / self.length**penalty, tokens))
        self.ended += ends.sum(1)

    def extend(self, best: _Continuations) -> Survivors:
        """Go on with the best that do not end."""
        unended = best.scores.masked_fill(best.tokens == self.end, -torch.inf)
        scores, going = unended.topk(min(self.beam, unended.shape[1]))
        is_taken = scores > -torch.inf
        active = ((self.ended < self.beam) & (self.limits > self.length) & is_taken[:, 0]).nonzero()[:, 0]
        self.seats = Seats.of(is_taken[active])
        parents = best.parents.gather(1, going)[active].take(self.seats.taken)
        tokens = best.tokens.gather(1, going)[active].take(self.seats.taken)
        self.sentences = self.sentences[active]
        self.limits = self.limits[active]
        self.ended = self.ended[active]
        self.best_ended = self.best_ended[active]
        self.scores = scores[active]
        self.history = torch.cat([self.history[parents], tokens[:, None]], 1)
        return Survivors(parents, self.seats, active if len(active) < len(scores) else None)


def _search_batch(
    decoders: list[Decoding], heads: list[_Head], beams: _Beams, penalty: float
) -> list[list[Hypothesis]]:
    while True:
        each = [head(decoder.step(beams.history[:, -1])) for head, decoder in zip(heads, decoders, strict=True)]
        log_probs = each[0] if len(each) == 1 else torch.stack(each).logsumexp(0) - math.log(len(each))
        beams.forbid(log_probs)  # (rows, vocabulary)
        best = beams.prune(_best(log_probs, beams, 2 * beams.beam))  # at most half of these end
        beams.finish(best, penalty)
        survivors = beams.extend(best)
        if not len(survivors.parents):
            return beams.finished
        for decoder in decoders:
            decoder.select(survivors)


def _best(log_probs: Tensor, beams: _Beams, count: int) -> _Continuations:
    """Each sentence's best continuations, over all its beams.

    The best `count` tokens lie in the `count` blocks with the best maxima, and a maximum costs far less than a sort.
    """
    blocks = log_probs.unflatten(1, (-1, BLOCK))  # (rows, blocks, BLOCK)
    maxima = (blocks.amax(-1)[beams.seats.rows] + beams.scores[:, :, None]).flatten(1)  # (sentences, seats * blocks)
    chosen = maxima.topk(min(count, maxima.shape[1])).indices  # (sentences, count)
    seat, block = chosen // blocks.shape[1], chosen % blocks.shape[1]
    row = beams.seats.rows.gather(1, seat)
    candidates = (blocks[row, block] + beams.scores.gather(1, seat)[:, :, None]).flatten(1)
    best, place = candidates.topk(min(count, candidates.shape[1]))
    among_chosen = place // BLOCK
    return _Continuations(best, row.gather(1, among_chosen), block.gather(1, among_chosen) * BLOCK + place % BLOCK)
