"""Ray Train around the training loop. A worker or node that dies is replaced, and the loop resumes."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mmtlab.errors import RunError, redact
from mmtlab.stages.engine import Event
from mmtlab.stages.ray_engine import guarded
from mmtlab.stages.resources import Slot
from mmtlab.stages.run import Run

MAX_FAILURES = 3


class Mailbox:
    """An actor that carries the workers' events and outcomes to the driver."""

    def __init__(self) -> None:
        self.events: list[tuple[int, Event]] = []
        self.outcomes: dict[int, Any] = {}

    def post(self, number: int, event: Event) -> None:
        self.events.append((number, event))

    def drain(self) -> list[tuple[int, Event]]:
        events, self.events = self.events, []
        return events

    def settle(self, number: int, outcome: Any) -> None:
        self.outcomes.setdefault(number, outcome)

    def outcome(self, number: int) -> Any:
        return self.outcomes.get(number)


def train_all(
    plans: Sequence[tuple[Run, Slot, dict[str, Any]]],
    translate: bool,
    emit: Callable[[Run, Event], object],
    embedded: bool,
    rungs: Sequence[tuple[int, float]] = (),
) -> Iterator[tuple[Run, Any]]:
    """Run as many trainings at once as fit, and yield each one's outcome as it ends."""
    here = {
        "num_cpus": 0,
        "scheduling_strategy": NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False),
    }
    mailbox: Any = ray.remote(Mailbox).options(**here).remote()
    supervise = ray.remote(_supervise).options(**here)
    waiting, running = list(range(len(plans))), dict[Any, int]()
    try:
        while waiting or running:
            while waiting and sum(1 / plans[n][1].at_once for n in (*running.values(), waiting[0])) <= 1.001:
                number = waiting.pop(0)
                running[supervise.remote(*plans[number], translate, rungs, embedded, mailbox, number)] = number
            ended, _ = ray.wait(list(running), timeout=0.5)
            for number, event in ray.get(mailbox.drain.remote()):
                emit(plans[number][0], event)
            for task in ended:
                number, failure = running.pop(task), ray.get(task)
                outcome = ray.get(mailbox.outcome.remote(number))
                yield plans[number][0], failure if outcome is None else outcome
    finally:
        for task in running:
            ray.cancel(task, force=True)
        ray.kill(mailbox)


def _supervise(
    run: Run,
    slot: Slot,
    storage: dict[str, Any],
    translate: bool,
    rungs: Any,
    embedded: bool,
    mailbox: Any,
    number: int,
) -> RunError | None:
    """A task, so that the driver stays free to show progress and to be interrupted."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig, TorchTrainer

    class NoListener(TorchConfig):
        """Ray's own set-up opens a port on every interface. On one machine the workers meet through a file."""

        backend_cls = type("SharedGpus", (Backend,), {"share_cuda_visible_devices": True})

    workers = 1 if run.trained else slot.workers
    meeting = storage["storage_path"] if embedded and workers > 1 else None
    held = ray.put(run)
    trainer = TorchTrainer(
        lambda: _work(ray.get(held), slot, translate, rungs, meeting, mailbox, number),
        torch_config=NoListener() if embedded or workers == 1 else TorchConfig(),
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=slot.gpus > 0, resources_per_worker={"CPU": slot.cpus, "GPU": slot.gpus}
        ),
        run_config=RunConfig(**storage, failure_config=FailureConfig(max_failures=MAX_FAILURES)),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        return RunError(f"Training failed {MAX_FAILURES + 1} times. The last error:\n{redact(error)[-3000:]}")
    return None


def _work(run: Run, slot: Slot, translate: bool, rungs: Any, meeting: str | None, mailbox: Any, number: int) -> None:
    import torch
    from ray.train import get_context
    from ray.train.collective import broadcast_from_rank_zero
    from ray.train.torch import get_device

    from mmtlab.stages.train import train_and_translate

    if ray.get(mailbox.outcome.remote(number)) is not None:
        return
    rank, workers = get_context().get_world_rank(), get_context().get_world_size()
    device = get_device() if slot.gpus else torch.device("cpu")
    if slot.gpus:
        torch.cuda.set_device(device)
    if meeting:
        file = f"file://{meeting}/{broadcast_from_rank_zero(uuid.uuid4().hex)}"
        torch.distributed.init_process_group("nccl" if slot.gpus else "gloo", file, rank=rank, world_size=workers)

    def emit(event: Event) -> None:
        mailbox.post.remote(number, event)

    outcome = guarded(lambda: train_and_translate(run, device, translate, emit, rungs), run.workspace, slot.cpus)
    if outcome is not None:
        ray.get(mailbox.settle.remote(number, outcome))
    if isinstance(outcome, Exception) and workers > 1:
        raise outcome  # the others wait for this worker; Ray Train ends them, and their successors find the outcome
