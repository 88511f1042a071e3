"""Work as Ray tasks: as many at once as fit, with their events carried to the driver."""

import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayError, RayTaskError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mmtlab.engines.engine import OnEvent
from mmtlab.engines.resources import Slot
from mmtlab.engines.worker import Worker, as_failure, attempt
from mmtlab.errors import RunError, redact
from mmtlab.exhaustion import exhaustion
from mmtlab.workspace import Workspace

RESTARTS = 3


@ray.remote(num_cpus=0)
class Mailbox:
    """Holds events until the driver asks. They stay pickled, so that this process imports nothing of theirs."""

    def __init__(self) -> None:
        self.events: list[tuple[int, bytes]] = []

    def post(self, index: int, event: bytes) -> None:
        self.events.append((index, event))

    def drain(self) -> list[tuple[int, bytes]]:
        events = self.events
        self.events = []
        return events


@dataclass(frozen=True)
class Outbox:
    """One task's end of the mailbox."""

    mailbox: Any
    index: int

    def emit(self, event: object) -> None:
        self.mailbox.post.remote(self.index, cloudpickle.dumps(event))

    def flush(self) -> None:
        """An actor serves each caller in order, so this returns once every event has arrived."""
        ray.get(self.mailbox.__ray_ready__.remote())


@dataclass(frozen=True)
class Launch:
    """`submit` starts a Ray task whose result is the pickled outcome."""

    slot: Slot
    submit: Callable[[Outbox], ray.ObjectRef]


def on_this_node() -> NodeAffinitySchedulingStrategy:
    """For helpers that must last as long as their caller."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def one_worker(work: Callable[[Worker], object], slot: Slot, workspace: Workspace) -> Launch:
    """A process that has used a GPU ends, which frees the card. One on CPU is kept, with what it has imported."""
    task = _on_gpu if slot.gpus else _on_cpu
    sized = task.options(num_cpus=slot.cpus, num_gpus=slot.gpus)
    return Launch(slot, lambda outbox: sized.remote(cloudpickle.dumps(work), slot, workspace, outbox))


def _work(work: bytes, slot: Slot, workspace: Workspace, outbox: Outbox) -> bytes:
    outcome = attempt(lambda worker: pickle.loads(work)(worker), slot, workspace, outbox.emit)
    outbox.flush()
    return cloudpickle.dumps(outcome)


# `run_all` does the restarts: Ray's own would repeat without end a task that it kills for its memory.
_on_cpu = ray.remote(max_retries=0)(_work)
_on_gpu = ray.remote(max_retries=0, max_calls=1)(_work)


def run_all(launches: Sequence[Launch], on_event: OnEvent, at_once: Callable[[Slot], int]) -> Iterator[tuple[int, Any]]:
    """Yield each launch's index and outcome as it ends. One whose worker or node dies is started again."""
    mailbox = Mailbox.options(scheduling_strategy=on_this_node()).remote()  # type: ignore[attr-defined]
    waiting = deque(range(len(launches)))
    running: dict[ray.ObjectRef, int] = {}
    deaths: Counter[int] = Counter()

    def has_room_for(index: int) -> bool:
        slots = Counter(launches[one].slot for one in (*running.values(), index))
        return sum(count / at_once(slot) for slot, count in slots.items()) <= 1.001

    try:
        while waiting or running:
            while waiting and has_room_for(waiting[0]):
                index = waiting.popleft()
                running[launches[index].submit(Outbox(mailbox, index))] = index
            ended, _ = ray.wait(list(running), timeout=0.25)
            for index, event in ray.get(mailbox.drain.remote()):
                on_event(index, pickle.loads(event))
            for task in ended:
                index = running.pop(task)
                try:
                    outcome = pickle.loads(ray.get(task))
                except RayError as error:
                    deaths[index] += 1
                    if isinstance(error, WorkerCrashedError | NodeDiedError) and deaths[index] <= RESTARTS:
                        waiting.appendleft(index)
                        continue
                    outcome = failure_of(error)
                yield index, outcome
    finally:
        for task in running:
            ray.cancel(task, force=True)
        ray.kill(mailbox)


def failure_of(error: Exception) -> Exception:
    """For work that Ray could not bring to an end."""
    if isinstance(error, OutOfMemoryError):  # Ray ended the worker to save its node
        return as_failure(MemoryError())
    if isinstance(error, RayTaskError):
        return as_failure(error)
    return exhaustion(error) or RunError(f"A worker died, and so did those that replaced it:\n{redact(error)[-3000:]}")
