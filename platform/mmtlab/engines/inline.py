"""The engine that does all work in this process, one piece after another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from mmtlab.engines.engine import ANY_DEVICE, Engine, OnEvent, Task
from mmtlab.engines.resources import MOST_CORES, Capacity, Demand, Slot
from mmtlab.engines.worker import Failure, PoolMember, Worker, attempt
from mmtlab.workspace import Workspace


class InlineEngine(Engine):
    """One worker stands for all of a task's workers: it makes the same updates."""

    local = True

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def admit(self, demands: Sequence[Demand], paths: Sequence[str]) -> Capacity:
        capacity = Capacity.of_this_machine()
        for demand in demands:
            capacity.slot(demand)
        return capacity

    def slot(self, demand: Demand) -> Slot:
        return self._alone(demand, MOST_CORES)

    def start(self) -> None:
        self.workspace.root.mkdir(parents=True, exist_ok=True)

    def pool[Item, Result](
        self,
        label: str,
        build: Callable[[Worker], Callable[[Item], Result]],
        items: Sequence[Item],
        demand: Demand = ANY_DEVICE,
    ) -> Iterator[Result]:
        if not items:
            return
        self.start()
        member = PoolMember(build, self._alone(demand), self.workspace)
        for outcome in map(member, items):
            if isinstance(outcome, Failure):
                raise outcome
            yield outcome

    def execute[T](self, tasks: Sequence[Task[T]], on_event: OnEvent) -> Iterator[tuple[int, T | Failure]]:
        self.start()
        for index, task in enumerate(tasks):
            outcome = attempt(task.work, self.slot(task.demand), self.workspace, partial(on_event, index))
            yield index, cast("T | Failure", outcome)

    def _alone(self, demand: Demand, most_cores: int | None = None) -> Slot:
        """Nothing runs beside the work, so it shares no GPU and keeps the caller's threads."""
        import torch

        threads = torch.get_num_threads()
        gpus = Capacity.of_this_machine().slot(replace(demand, per_gpu=None)).gpus
        return Slot(workers=1, cpus=demand.cpus or min(threads, most_cores or threads), gpus=gpus, at_once=1)
