"""What every engine offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from mmtlab.engines.resources import Capacity, Demand, Slot
from mmtlab.engines.worker import Failure, Worker

OnEvent = Callable[[int, object], None]
ANY_DEVICE = Demand()  # one worker, on a GPU if there can be one


@dataclass(frozen=True)
class Task[T]:
    """With several workers, each runs `work` with torch.distributed initialised, and only rank 0 returns a value."""

    label: str
    work: Callable[[Worker], T | None]
    demand: Demand


class Engine(ABC):
    local: bool  # all work runs on this machine

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None

    @abstractmethod
    def admit(self, demands: Sequence[Demand], paths: Sequence[str]) -> Capacity:
        """Refuse what can never be placed, and paths that a node cannot see, before any work starts."""

    @abstractmethod
    def slot(self, demand: Demand) -> Slot:
        """What work with this demand is given."""

    @abstractmethod
    def start(self) -> None:
        """Get ready for work. `pool` and `execute` do so themselves."""

    @abstractmethod
    def pool[Item, Result](
        self,
        label: str,
        build: Callable[[Worker], Callable[[Item], Result]],
        items: Sequence[Item],
        demand: Demand = ANY_DEVICE,
    ) -> Iterator[Result]:
        """Call `build` once on each worker, and yield each item's result, in any order. Raises the first failure."""

    @abstractmethod
    def execute[T](self, tasks: Sequence[Task[T]], on_event: OnEvent) -> Iterator[tuple[int, T | Failure]]:
        """Run as many tasks at once as fit. Yield each one's index and outcome as it ends, after all its events."""
