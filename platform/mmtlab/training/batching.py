"""The batch plan. It follows from the lengths, the settings and the seed, so every worker derives the same one."""

import math
from typing import NamedTuple

import numpy as np

from mmtlab.job.settings import Train
from mmtlab.model.batch import Shape

BUCKETS = 8  # for the rows with an image, and as many for those without
PIECE_TOKENS = 2048  # the most that a lane takes at a time; smaller pieces cost more for each token


class MicroBatch(NamedTuple):
    rows: np.ndarray
    shape: Shape  # its bucket's: there are few, so that each can be one CUDA graph


def bucket_limits(lengths: np.ndarray, buckets: int = BUCKETS) -> np.ndarray:
    """The upper lengths that leave the least padding."""
    values, counts = np.unique(lengths, return_counts=True)
    before = np.concatenate([[0], counts.cumsum()])
    best: list[tuple[float, list[int]]] = [(0, []), *[(math.inf, [])] * len(values)]  # for the first i values
    for _ in range(buckets):
        costs = np.array([cost for cost, _ in best])
        for end in range(len(values), 0, -1):
            options = costs[:end] + (before[end] - before[:end]) * values[end - 1]
            start = int(options.argmin())
            best[end] = options[start], [*best[start][1], values[end - 1]]
    return np.array(best[-1][1])


class Bucket(NamedTuple):
    rows: np.ndarray
    taken: int  # rows in an epoch, which weights may make more or fewer
    micro_batches: int
    shape: Shape


class BatchPlan:
    def __init__(
        self,
        source: np.ndarray,
        target: np.ndarray,
        settings: Train,
        seed: int,
        weights: np.ndarray | None = None,
        with_images: int = 0,
    ) -> None:
        """`source` and `target` are lengths. The first `with_images` rows never share a micro-batch with the rest."""
        self.source = source
        self.target = target
        self.seed = seed
        self.weights = weights
        self.per_update = micro_batches(settings)
        tokens = settings.tokens_per_update // self.per_update
        self.pieces_per_micro_batch = _pieces(tokens)
        lengths = np.maximum(source, target)
        self.buckets: list[Bucket] = []
        for kind in filter(len, np.split(np.arange(len(lengths)), [with_images])):
            limits = bucket_limits(lengths[kind])
            bucket_of = np.searchsorted(limits, lengths[kind])
            for index, limit in enumerate(limits):
                rows = kind[bucket_of == index]
                taken = len(rows) if weights is None else max(1, round(weights[rows].sum()))
                most_rows = min(max(1, tokens // limit), settings.batch_sentences or taken)
                batches = math.ceil(taken / most_rows)
                shape = Shape(math.ceil(taken / batches), int(source[rows].max()), int(target[rows].max()))
                self.buckets.append(Bucket(rows, taken, batches, shape))
        self.updates_per_epoch = math.ceil(sum(bucket.micro_batches for bucket in self.buckets) / self.per_update)

    def of_each_shape(self) -> list[MicroBatch]:
        """Each bucket's longest rows as a micro-batch. Those with the most rows, and so the most images, come first."""
        micros = [
            MicroBatch(rows[np.argsort(self.target[rows])[-shape.rows :]], shape) for rows, *_, shape in self.buckets
        ]
        return sorted(micros, key=lambda micro: micro.shape.rows, reverse=True)

    def pieces(self, micro: MicroBatch) -> list[np.ndarray]:
        """Its rows in equal parts, each with sources of like length. They do not depend on the number of lanes."""
        rows = micro.rows[np.argsort(self.source[micro.rows], kind="stable")[::-1]]  # the costliest part first
        return np.array_split(rows, min(self.pieces_per_micro_batch, len(rows)))

    def epoch(self, number: int) -> list[list[MicroBatch]]:
        """The epoch's updates. Without weights, each row is in exactly one micro-batch."""
        rng = np.random.default_rng([self.seed, number])
        batches = []
        for rows, taken, count, shape in self.buckets:
            rows = rng.permutation(rows)
            if self.weights is not None:
                rows = rng.permutation(_sample(rows, self.weights[rows], taken, rng))
            rows = rows[np.argsort(self.target[rows], kind="stable")]  # a CPU then skips most of the padding
            batches += [MicroBatch(part, shape) for part in np.array_split(rows, count)]
        batches = [batches[index] for index in rng.permutation(len(batches))]
        return [batches[start : start + self.per_update] for start in range(0, len(batches), self.per_update)]


def _sample(rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` rows at even steps along their summed weights, so that each comes about as often as its weight."""
    ends = weights.cumsum()
    steps = (np.arange(count) + rng.random()) * ends[-1] / count
    return rows[np.searchsorted(ends, steps)]


def micro_batches(settings: Train) -> int:
    return math.ceil(settings.tokens_per_update / settings.batch_tokens)


def _pieces(tokens: int) -> int:
    """An even number, so that two lanes end together. A small micro-batch stays whole."""
    return 1 if tokens <= PIECE_TOKENS // 2 else 2 * math.ceil(tokens / PIECE_TOKENS / 2)
