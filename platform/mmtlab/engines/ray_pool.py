"""A pool of workers as a Ray Data actor pool."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray.data
from ray import cloudpickle
from ray.exceptions import RayError

from mmtlab.engines.ray_tasks import failure_of
from mmtlab.engines.resources import Slot
from mmtlab.engines.worker import Failure, PoolMember, Worker
from mmtlab.workspace import Workspace


def map_items[Item, Result](
    build: Callable[[Worker], Callable[[Item], Result]],
    items: Sequence[Item],
    slot: Slot,
    most_actors: int,
    workspace: Workspace,
) -> Iterator[Result]:
    """Items and outcomes travel pickled, so that Arrow does not reshape them."""
    context = ray.data.DataContext.get_current()
    context.print_on_execution_start = False
    context.actor_task_retry_on_errors = False
    rows = ray.data.from_items([{"item": cloudpickle.dumps(item)} for item in items], override_num_blocks=len(items))
    done = rows.map_batches(
        _Actor,
        fn_constructor_args=(cloudpickle.dumps(build), slot, workspace),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most_actors),
        num_cpus=slot.cpus,
        num_gpus=slot.gpus,
    )
    try:
        for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
            for outcome in map(pickle.loads, batch["outcome"]):
                if isinstance(outcome, Failure):
                    raise outcome
                yield outcome
    except RayError as error:
        raise failure_of(error) from None


class _Actor:
    def __init__(self, build: bytes, slot: Slot, workspace: Workspace) -> None:
        self.member: PoolMember[Any, Any] = PoolMember(lambda worker: pickle.loads(build)(worker), slot, workspace)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        outcome = self.member(pickle.loads(batch["item"][0]))
        return {"outcome": [cloudpickle.dumps(outcome)]}
