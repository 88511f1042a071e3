"""Fit work to a cluster before it starts, because Ray waits for ever for what it can never have."""

from __future__ import annotations

from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Slot:
    """What each worker of one training, trial or actor takes, and how many such groups fit at once."""

    workers: int
    cpus: int
    gpus: float
    at_once: int


class Node(NamedTuple):
    cpus: int
    gpus: int

    def holds(self, cpus: int, gpus: float) -> int:
        """How many workers of this size."""
        if not gpus:
            return self.cpus // cpus
        return min(self.cpus // cpus, self.gpus * int(1 / gpus + 1e-6))


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[Node, ...]  # counting those that the autoscaler may add

    @staticmethod
    def of_this_machine() -> Capacity:
        import torch

        return Capacity((Node(usable_cores(), torch.cuda.device_count()),))

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    def slot(self, demand: Demand, side_by_side: int = 1) -> Slot:
        """`side_by_side` counts the tasks that wait together, which share out the cores that they do not name."""
        gpus = self._gpus_for(demand)
        cpus = demand.cpus or self._cores_for(demand, gpus, side_by_side)
        fit = sum(node.holds(cpus, gpus) for node in self.nodes)
        if fit < demand.workers:
            raise InputError(
                f"The job asks for {demand.workers} worker(s) with {cpus} core(s) each, but {fit} fit: there can be "
                f"at most {self.cpus} core(s) on {len(self.nodes)} node(s). Lower train.workers or train.cpus."
            )
        return Slot(demand.workers, cpus, gpus, fit // demand.workers)

    def actor_slot(self, demand: Demand) -> Slot:
        """For a frozen model: one actor for each GPU, with all of that GPU's cores, or else for each few cores."""
        if self._gpus_for(demand) and not demand.cpus:
            cores = min(node.cpus // node.gpus for node in self.nodes if node.gpus)
            demand = replace(demand, cpus=max(1, cores))
        return self.slot(demand)

    def _gpus_for(self, demand: Demand) -> float:
        workers = demand.workers
        gpus = demand.gpus
        if gpus is None:
            share = 1 / demand.per_gpu if demand.per_gpu and workers == 1 else 1
            gpus = share if self.gpus else 0
        if 0 < gpus < 1 and workers > 1:
            raise InputError("The workers of one training cannot share a GPU. Set train.gpus=1 or train.workers=1.")
        if workers * gpus > self.gpus:
            raise InputError(
                f"The job asks for {workers * gpus:g} GPU(s) (train.workers={workers}, train.gpus={gpus:g}), "
                f"but there can be at most {self.gpus}. Lower them, or set train.gpus=0 to train on CPU."
            )
        return gpus

    def _cores_for(self, demand: Demand, gpus: float, side_by_side: int) -> int:
        if demand.per_gpu:
            return 1
        if gpus:
            shares = [int(node.cpus * gpus / node.gpus) for node in self.nodes if node.gpus]
            return max(1, min(CORES_FOR_A_GPU, *shares))
        largest = max((node.cpus for node in self.nodes), default=0)
        for cores in range(min(MOST_CORES, largest // demand.workers), 1, -1):
            if sum(node.holds(cores, 0) for node in self.nodes) >= demand.workers * side_by_side:
                return cores
        return 1
