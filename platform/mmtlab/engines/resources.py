"""Fit work to a cluster before it starts, because Ray waits for ever for what it can never have."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from heapq import nlargest
from typing import NamedTuple

from mmtlab.cores import usable_cores
from mmtlab.errors import InputError
from mmtlab.job.settings import Train

MOST_CORES = 8  # for one worker on CPU; more threads gain little on these models
CORES_FOR_A_GPU = 4


@dataclass(frozen=True)
class Demand:
    """What a piece of work asks for. `gpus` and `cpus` are for each worker, and None leaves them to the engine."""

    workers: int = 1
    gpus: float | None = None
    cpus: int | None = None
    per_gpu: int | None = None  # for a sweep, whose trials share GPUs and take one core each

    @staticmethod
    def of(train: Train, per_gpu: int | None = None) -> Demand:
        return Demand(train.workers, train.gpus, train.cpus, per_gpu)

    def gpus_each(self, any_gpu: bool) -> float:
        if self.gpus is None and not any_gpu:
            return 0
        if self.gpus is None:
            return 1 / self.per_gpu if self.per_gpu and self.workers == 1 else 1
        if 0 < self.gpus < 1 and self.workers > 1:
            raise InputError("The workers of one training cannot share a GPU. Set train.gpus=1 or train.workers=1.")
        return self.gpus


@dataclass(frozen=True)
class Slot:
    """What each worker of one training, trial or actor takes, and how many such groups fit at once."""

    workers: int
    cpus: int
    gpus: float
    at_once: int

    def __str__(self) -> str:
        gpus = f"{self.gpus:g} GPU and " if self.gpus else ""
        each = " each" if self.workers > 1 else ""
        return f"{self.workers} worker(s) with {gpus}{self.cpus} core(s){each}"


class Node(NamedTuple):
    cpus: int
    gpus: int

    @staticmethod
    def of(resources: Mapping[str, float]) -> Node:
        """From resources as Ray names them."""
        return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))

    def holds(self, cpus: int, gpus: float) -> int:
        """How many workers of this size."""
        if not gpus:
            return self.cpus // cpus
        return min(self.cpus // cpus, self.gpus * int(1 / gpus + 1e-6))


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]
    optional: tuple[Node, ...] = ()  # those that an autoscaler may launch,
    most_optional: int = 0  # and how many of them at a time

    @staticmethod
    def of_this_machine() -> Capacity:
        import torch

        return Capacity((Node(usable_cores(), torch.cuda.device_count()),))

    @property
    def cpus(self) -> int:
        return self._most(lambda node: node.cpus)

    @property
    def gpus(self) -> int:
        return self._most(lambda node: node.gpus)

    def holds(self, cpus: int, gpus: float) -> int:
        """How many workers of this size."""
        return self._most(lambda node: node.holds(cpus, gpus))

    def slot(self, demand: Demand, side_by_side: int = 1) -> Slot:
        """`side_by_side` counts the tasks that wait together, which share out the cores that they do not name."""
        workers = demand.workers
        gpus = demand.gpus_each(any_gpu=self.gpus > 0)
        if workers * gpus > self.gpus:
            raise InputError(
                f"The job asks for {workers * gpus:g} GPU(s) (train.workers={workers}, train.gpus={gpus:g}), "
                f"but there can be at most {self.gpus}. Lower them, or set train.gpus=0 to train on CPU."
            )
        cpus = demand.cpus or self._cores_for(demand, gpus, side_by_side)
        fit = self.holds(cpus, gpus)
        if fit < workers:
            raise InputError(
                f"The job asks for {workers} worker(s) with {cpus} core(s) each, but {fit} fit: there can be at most "
                f"{self.cpus} core(s) on {self._most(lambda node: 1)} node(s). Lower train.workers or train.cpus."
            )
        return Slot(workers, cpus, gpus, fit // workers)

    def actor_slot(self, demand: Demand) -> Slot:
        """For a frozen model: one actor for each GPU, with all of that GPU's cores, or else for each few cores."""
        if self.gpus and demand.gpus != 0 and not demand.cpus:
            demand = replace(demand, cpus=max(1, int(self._cores_per_gpu())))
        return self.slot(demand)

    def _most(self, measure: Callable[[Node], int]) -> int:
        return sum(map(measure, self.nodes)) + sum(nlargest(self.most_optional, map(measure, self.optional)))

    def _cores_per_gpu(self) -> float:
        return min(node.cpus / node.gpus for node in (*self.nodes, *self.optional) if node.gpus)

    def _cores_for(self, demand: Demand, gpus: float, side_by_side: int) -> int:
        if demand.per_gpu:
            return 1
        if gpus:
            return max(1, min(CORES_FOR_A_GPU, int(self._cores_per_gpu() * gpus)))
        largest = max((node.cpus for node in (*self.nodes, *self.optional)), default=0)
        for cores in range(min(MOST_CORES, largest // demand.workers), 1, -1):
            if self.holds(cores, 0) >= demand.workers * side_by_side:
                return cores
        return 1
