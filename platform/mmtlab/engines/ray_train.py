"""Work for several workers, under Ray Train. If a worker or node dies, the whole group starts again."""

import pickle
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import ray
from ray import cloudpickle

from mmtlab.engines.ray_tasks import RESTARTS, Launch, Outbox, failure_of, on_this_node, run_all
from mmtlab.engines.resources import Slot
from mmtlab.engines.worker import Emit, Failure, Worker, attempt
from mmtlab.workspace import Workspace


def run_group[T](
    work: Callable[[Worker], T | None],
    slot: Slot,
    workspace: Workspace,
    storage: dict[str, Any],
    embedded: bool,
    emit: Emit,
) -> T | Failure:
    """Rank 0's result, or the first failure. `emit` is called in this thread, and the workers end if it raises."""
    launch = worker_group(work, slot, workspace, storage, embedded)
    [(_, outcome)] = run_all([launch], lambda _, event: emit(event), at_once=lambda _: 1)
    return outcome


def worker_group(
    work: Callable[[Worker], object], slot: Slot, workspace: Workspace, storage: dict[str, Any], embedded: bool
) -> Launch:
    """`storage` holds RunConfig's arguments."""

    def submit(outbox: Outbox) -> ray.ObjectRef:
        shared_folder = storage["storage_path"] if embedded else None
        group = Group(ray.put(cloudpickle.dumps(work)), slot, workspace, outbox, shared_folder)
        return _supervise.options(scheduling_strategy=on_this_node()).remote(group, storage)

    return Launch(slot, submit)


@dataclass(frozen=True)
class Group:
    work: ray.ObjectRef  # to the pickled callable
    slot: Slot
    workspace: Workspace
    outbox: Outbox
    shared_folder: str | None  # on one machine the workers find each other through a file, and open no port for it


@ray.remote(num_cpus=0)
class Ledger:
    """What outlives a group's workers: who they are, and the first outcome that one of them gave."""

    def __init__(self) -> None:
        self.workers: dict[int, Any] = {}
        self.settled: bytes | None = None

    def enrol(self, rank: int, worker: Any) -> None:
        self.workers[rank] = worker

    def members(self) -> list[Any]:
        return list(self.workers.values())

    def settle(self, outcome: bytes) -> None:
        self.settled = self.settled or outcome

    def outcome(self) -> bytes | None:
        return self.settled


@ray.remote(num_cpus=0, max_retries=0)
def _supervise(group: Group, storage: dict[str, Any]) -> bytes:
    """A task, so that the caller stays free to show progress and to be interrupted."""
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig, TorchTrainer

    class OwnSetUp(TorchConfig):
        """Ray's set-up opens a port on every interface, and would meet an unusable GPU outside `attempt`."""

        backend_cls = type("SharedGpus", (Backend,), {"share_cuda_visible_devices": True})

    slot = group.slot
    ledger = Ledger.options(scheduling_strategy=on_this_node()).remote()  # type: ignore[attr-defined]
    scaling = ScalingConfig(
        num_workers=slot.workers, use_gpu=slot.gpus > 0, resources_per_worker={"CPU": slot.cpus, "GPU": slot.gpus}
    )
    # Ray Train's own restarts cannot tell a worker's death from its failure, which must not be tried again.
    for restarts in count():
        name = f"{storage['name']}-{uuid.uuid4().hex[:8]}"  # Ray Train resumes a name that it has seen
        trainer = TorchTrainer(
            lambda: _work(group, ledger),
            torch_config=OwnSetUp(),
            scaling_config=scaling,
            run_config=RunConfig(**storage | {"name": name}),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            if restarts >= RESTARTS:
                ray.get(ledger.settle.remote(cloudpickle.dumps(failure_of(error))))
        if outcome := ray.get(ledger.outcome.remote()):
            break
    ray.kill(ledger)
    return outcome


def _work(group: Group, ledger: Any) -> None:
    import torch
    from ray.train import get_context
    from ray.train.collective import broadcast_from_rank_zero
    from ray.train.torch import get_device

    rank = get_context().get_world_rank()
    ray.get(ledger.enrol.remote(rank, ray.get_runtime_context().current_actor))
    rendezvous = broadcast_from_rank_zero(None if rank else _rendezvous(group))

    def in_group(worker: Worker) -> object:
        backend = "nccl" if group.slot.gpus else "gloo"
        torch.distributed.init_process_group(backend, rendezvous, rank=rank, world_size=group.slot.workers)
        return pickle.loads(ray.get(group.work))(worker)

    outcome = attempt(in_group, group.slot, group.workspace, group.outbox.emit, card=get_device().index or 0)
    group.outbox.flush()
    if isinstance(outcome, Failure):
        # A peer's death shows here as an error in a collective. Then this raises, and the group starts again.
        ray.get([member.__ray_ready__.remote() for member in ray.get(ledger.members.remote())])
        ray.get(ledger.settle.remote(cloudpickle.dumps(outcome)))
        raise outcome  # the others wait for this worker; Ray Train ends them
    if rank == 0:
        ray.get(ledger.settle.remote(cloudpickle.dumps(outcome)))


def _rendezvous(group: Group) -> str:
    if group.shared_folder:
        return f"file://{group.shared_folder}/{uuid.uuid4().hex}"
    host = ray.util.get_node_ip_address()
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.bind((host, 0))
        port = probe.getsockname()[1]
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
