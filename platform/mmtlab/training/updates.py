"""This worker's part of each update, gathered from the batch plan."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from mmtlab.job.settings import Job
from mmtlab.model.batch import Examples
from mmtlab.training.batching import BatchPlan, MicroBatch
from mmtlab.training.gradients import Piece, may_compare_rows
from mmtlab.training.step import Step, Update
from mmtlab.vision.table import upload


class Updates:
    def __init__(self, job: Job, examples: Examples, step: Step, rank: int = 0, workers: int = 1) -> None:
        self.examples = examples
        self.step = step
        self.seed = job.seed
        self.own = slice(rank, None, workers)
        lengths = examples.source.lengths, examples.target.lengths
        self.plan = BatchPlan(*lengths, job.train, job.seed, examples.weights, examples.with_images)
        self.total = job.train.max_updates if step.trained else 0
        if job.train.max_epochs:
            self.total = min(self.total, job.train.max_epochs * self.plan.updates_per_epoch)
        self.between_validations = job.train.validate_every or self.plan.updates_per_epoch

    @property
    def most_lanes(self) -> int:
        """How many pieces can be under way at once."""
        if not self.step.on_lanes:
            return 1
        one_at_a_time = may_compare_rows(self.step.network, self.step.loss)
        micro_batches = 1 if one_at_a_time else len(range(self.plan.per_update)[self.own])
        return max(1, micro_batches * self.plan.pieces_per_micro_batch)

    def of_each_shape(self) -> list[Update]:
        """An update of one micro-batch for each shape, the largest first."""
        return [self._update([micro], number=0, own=slice(None)) for micro in self.plan.of_each_shape()]

    def largest(self) -> list[Update]:
        """Of those, the first with images and the first without."""
        first: dict[bool, MicroBatch] = {}
        for micro in self.plan.of_each_shape():
            first.setdefault(micro.rows[0] < self.examples.with_images, micro)
        return [self._update([micro], number=0, own=slice(None)) for micro in first.values()]

    def after(self, done: int) -> Iterator[Update]:
        """The updates still to make. For a GPU, a thread gathers each one's features during the one before."""
        updates = self._gathered(done)
        device = self.step.device
        if device.type != "cuda":
            yield from updates
            return
        with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as pool:
            coming = pool.submit(next, updates, None)
            while update := coming.result():
                coming = pool.submit(next, updates, None)
                yield update

    def _gathered(self, done: int) -> Iterator[Update]:
        while done < self.total:
            epoch, position = divmod(done, self.plan.updates_per_epoch)
            for micros in self.plan.epoch(epoch)[position:][: self.total - done]:
                yield self._update(micros, done, self.own)
                done += 1

    def _update(self, micros: list[MicroBatch], number: int, own: slice) -> Update:
        rows = np.concatenate([micro.rows for micro in micros])
        tokens = int(self.examples.target.lengths[rows].sum())
        scales = upload(np.array([1 / tokens, 1 / len(rows)], np.float32), self.step.device)
        seeds = np.random.SeedSequence([self.seed, number]).generate_state(len(micros)).tolist()
        return Update(list(map(self._pieces, micros[own], seeds[own])), scales, tokens)

    def _pieces(self, micro: MicroBatch, seed: int) -> Iterable[Piece]:
        if not self.step.on_lanes:
            return [Piece(self.examples.batch(micro.rows, micro.shape if self.step.fixed_shapes else None), seed)]
        parts = self.plan.pieces(micro)
        seeds = np.random.SeedSequence(seed).generate_state(len(parts)).tolist()
        return map(Piece, map(self.examples.batch, parts), seeds)  # each is gathered while lanes work on earlier ones
