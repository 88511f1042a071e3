"""Where the stages' work runs. This engine does it all in this process; `RayEngine` spreads the same calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mmtlab.cores import usable_cores
from mmtlab.errors import InputError, RunError
from mmtlab.job.settings import Job
from mmtlab.stages.resources import Capacity
from mmtlab.stages.run import Run
from mmtlab.workspace import Workspace

Event = dict[str, Any]
Failure = InputError | RunError


def local_capacity() -> Capacity:
    import torch

    return Capacity(((usable_cores(), torch.cuda.device_count()),))


class Engine:
    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def admit(self, runs: Sequence[Run]) -> Capacity:
        """Refuse runs that cannot be placed, before any work starts."""
        capacity = local_capacity()
        for run in runs:
            capacity.slot(run.job.train)
        return capacity

    def start(self) -> None:
        """Get ready for work."""

    def pool(
        self, worker: Callable[..., Callable[[Any], Any]], arguments: tuple[Any, ...], items: list[Any]
    ) -> Iterator[Any]:
        """Build `worker(*arguments)` and yield its result for each item, in any order."""
        yield from map(worker(*arguments), items)

    def execute(
        self, runs: Sequence[Run], translate: bool, emit: Callable[[Run, Event], object]
    ) -> Iterator[tuple[Run, Any]]:
        """Train each run that needs it, translate if asked, and yield its outcome or its `Failure`."""
        import torch

        from mmtlab.stages.train import train_and_translate

        threads = torch.get_num_threads()
        for run in runs:
            on_gpu = local_capacity().slot(run.job.train).gpus
            torch.set_num_threads(run.job.train.cpus or threads)
            try:
                device = torch.device("cuda:0" if on_gpu else "cpu")
                outcome = train_and_translate(run, device, translate, lambda event, run=run: emit(run, event))  # type: ignore[misc]
            except (InputError, RunError) as failure:
                outcome = failure  # type: ignore[assignment]
            finally:
                torch.set_num_threads(threads)
            yield run, outcome


def engine_for(job: Job, workspace: Workspace, inline: bool) -> Engine:
    if inline:
        return Engine()
    from mmtlab.stages.ray_engine import RayEngine

    return RayEngine(job.cluster.address, workspace)
