"""The engine that spreads work over Ray: actor pools with Ray Data, trainings with Ray Train."""

from __future__ import annotations

import errno
import os
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from mmtlab.errors import InputError, RunError
from mmtlab.files import write_text
from mmtlab.stages.engine import Engine, Event, Failure, local_capacity
from mmtlab.stages.ray_start import cluster_address, ray_session
from mmtlab.stages.resources import Capacity
from mmtlab.stages.run import Run
from mmtlab.workspace import Workspace


class RayEngine(Engine):
    """Ray starts only when there is work for it."""

    def __init__(self, address: str | None, workspace: Workspace) -> None:
        self.address, self.workspace = cluster_address(address), workspace
        self.session, self.scratch = ExitStack(), Path()
        self.started = False

    def __exit__(self, *error: Any) -> None:
        self.session.__exit__(*error)

    def start(self) -> None:
        if not self.started:
            self.scratch = self.session.enter_context(ray_session(self.address, self.workspace))
            self.started = True

    def capacity(self) -> Capacity:
        if not (self.address or self.started):
            return local_capacity()
        self.start()
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if (scaling := ray._private.state.state.get_cluster_config()) and scaling.node_group_configs:
            counts = [
                (group, group.max_count if group.max_count >= 0 else 1000) for group in scaling.node_group_configs
            ]
            nodes = [group.resources for group, count in counts for _ in range(count)]
        return Capacity(tuple((int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes))

    def admit(self, runs: Sequence[Run]) -> Capacity:
        capacity = self.capacity()
        for run in runs:
            capacity.slot(run.job.train)
        if self.address:
            self._require_shared([path for run in runs for path in run.local_files()])
        return capacity

    def storage(self) -> dict[str, Any]:
        """RunConfig arguments for Ray's own bookkeeping, which every node must reach. Resuming does not use it."""
        name = uuid.uuid4().hex[:12]
        if not self.address:
            return {"name": name, "storage_path": str(self.scratch)}
        if not self.workspace.remote:
            return {"name": name, "storage_path": str(self.workspace.root / "logs/ray")}
        from pyarrow.fs import FSSpecHandler, PyFileSystem

        bucket = PyFileSystem(FSSpecHandler(self.workspace.bucket))
        return {
            "name": name,
            "storage_path": f"{self.workspace.location.split('://')[1]}/logs/ray",
            "storage_filesystem": bucket,
        }

    def pool(
        self, worker: Callable[..., Callable[[Any], Any]], arguments: tuple[Any, ...], items: list[Any]
    ) -> Iterator[Any]:
        self.start()
        import ray.data

        slot = self.capacity().actors()
        context = ray.data.DataContext.get_current()
        context.print_on_execution_start, context.actor_task_retry_on_errors = False, False
        work = ray.data.from_items([{"item": pickle.dumps(item)} for item in items], override_num_blocks=len(items))
        done = work.map_batches(
            _Actor,
            fn_constructor_args=(worker, arguments, slot.cpus, self.workspace),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(slot.at_once, len(items))),
            num_cpus=slot.cpus,
            num_gpus=slot.gpus,
        )
        for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
            for outcome in map(pickle.loads, batch["outcome"]):
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome

    def execute(
        self, runs: Sequence[Run], translate: bool, emit: Callable[[Run, Event], object]
    ) -> Iterator[tuple[Run, Any]]:
        self.start()
        from mmtlab.stages.ray_train import train_all

        capacity = self.capacity()
        plans = [(run, capacity.slot(run.job.train), self.storage()) for run in runs]
        yield from train_all(plans, translate, emit, embedded=not self.address)

    def _require_shared(self, paths: list[str]) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        marker = self.workspace.root / "locks" / f"shared-{uuid.uuid4().hex}"
        write_text(marker, "")
        self.session.callback(marker.unlink, missing_ok=True)
        wanted = [*([] if self.workspace.remote else [str(marker)]), *dict.fromkeys(paths)]
        unseen = ray.remote(num_cpus=0)(lambda: [path for path in wanted if not os.path.exists(path)])
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU"):
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                if absent := ray.get(unseen.options(scheduling_strategy=there).remote()):
                    what = f"the workspace {self.workspace.root}" if absent[0] == str(marker) else absent[0]
                    raise not_shared(what, node["NodeManagerAddress"])


def not_shared(what: object, node: str) -> InputError:
    return InputError(
        f"The node {node} cannot see {what}. Put the workspace on a shared folder or on s3://, "
        "and images and local models on a folder that every node mounts."
    )


def guarded(work: Callable[[], Any], workspace: Workspace, cores: int) -> Any:
    """On a worker: the result of `work`, or the failure that trying again would not mend."""
    import ray
    import torch

    torch.set_num_threads(cores)
    try:
        if not (workspace.remote or workspace.root.is_dir()):  # a node that joined after the job began
            raise not_shared(f"the workspace {workspace.root}", ray.util.get_node_ip_address())
        return work()
    except (InputError, RunError) as failure:
        return failure
    except torch.OutOfMemoryError:
        return RunError("The GPU ran out of memory. Lower train.batch_tokens, vision.batch or imagine.batch.")
    except OSError as error:
        if error.filename is None and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        return RunError(f"{error}. What was finished is kept; mend this and run the command again.")


class _Actor:
    """A stage's worker as Ray Data wants it. It is built on first use, so that its errors come back as results."""

    def __init__(
        self, worker: Callable[..., Any], arguments: tuple[Any, ...], cores: int, workspace: Workspace
    ) -> None:
        self.worker, self.cores, self.workspace = cache(lambda: worker(*arguments)), cores, workspace

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        outcome: Any | Failure = guarded(
            lambda: self.worker()(pickle.loads(batch["item"][0])), self.workspace, self.cores
        )
        return {"outcome": [pickle.dumps(outcome)]}
