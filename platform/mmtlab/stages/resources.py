"""Fit work to a cluster before it starts, because Ray waits for ever for what it can never have."""

from dataclasses import dataclass

from mmtlab.errors import InputError
from mmtlab.job.settings import Train

MOST_CORES = 8  # for one worker on CPU; more threads gain little on these models
CORES_FOR_A_GPU = 4


@dataclass(frozen=True)
class Slot:
    """What one training, trial or actor takes, and how many of them fit at once."""

    workers: int
    cpus: int
    gpus: float
    at_once: int


@dataclass(frozen=True)
class Capacity:
    nodes: tuple[tuple[int, int], ...]  # the cores and GPUs of each node, counting those that the autoscaler may add

    @property
    def cpus(self) -> int:
        return sum(cpus for cpus, _ in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(gpus for _, gpus in self.nodes)

    def actors(self) -> Slot:
        """For a frozen model: one actor for each GPU, or else for each few cores."""
        if self.gpus:
            return self.slot(Train(cpus=max(1, min(cpus // gpus for cpus, gpus in self.nodes if gpus))))
        return self.slot(Train())

    def slot(self, train: Train, per_gpu: int | None = None) -> Slot:
        """`per_gpu` is for a sweep, whose trials share GPUs and take one core each."""
        workers = train.workers
        shared = 1 / per_gpu if per_gpu and workers == 1 else 1.0
        gpus = train.gpus if train.gpus is not None else shared if self.gpus else 0
        if 0 < gpus < 1 and workers > 1:
            raise InputError("The workers of one training cannot share a GPU. Set train.gpus=1 or train.workers=1.")
        if workers * gpus > self.gpus:
            raise InputError(
                f"The job asks for {workers * gpus:g} GPU(s) (train.workers={workers}, train.gpus={gpus:g}), "
                f"but there can be at most {self.gpus}. Lower them, or set train.gpus=0 to train on CPU."
            )
        if gpus:
            share = min(CORES_FOR_A_GPU, *(int(cores * gpus / cards) for cores, cards in self.nodes if cards))
        else:
            share = min(MOST_CORES, max(cores for cores, _ in self.nodes) // workers)
        cpus = train.cpus or (1 if per_gpu else max(1, share))
        fit = sum(min(cores // cpus, int(cards / gpus + 1e-6) if gpus else cores) for cores, cards in self.nodes)
        if fit < workers:
            raise InputError(
                f"The job asks for {workers} worker(s) with {cpus} core(s) each, but {fit} fit: there can be at most "
                f"{self.cpus} core(s) on {len(self.nodes)} node(s). Lower train.workers or train.cpus."
            )
        return Slot(workers, cpus, gpus, fit // workers)
