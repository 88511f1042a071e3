"""The engine that spreads work over Ray. Ray is imported and started only when there is work for it."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmtlab.engines.engine import ANY_DEVICE, Engine, OnEvent, Task
from mmtlab.engines.ray_start import cluster_address, ray_session
from mmtlab.engines.resources import Capacity, Demand, Slot
from mmtlab.engines.worker import Failure, Worker, not_shared
from mmtlab.files import write_text
from mmtlab.workspace import Workspace

if TYPE_CHECKING:
    from mmtlab.engines.ray_cluster import Cluster

JOB = "cluster"  # the label of a wait that is for the whole job


class RayEngine(Engine):
    """Joins the cluster at `address`, or else embeds a Ray of its own, and is then `local`."""

    def __init__(self, address: str | None, workspace: Workspace) -> None:
        self.address = cluster_address(address)
        self.local = self.address is None
        self.workspace = workspace
        self._session = ExitStack()
        self._cluster: Cluster | None = None
        self._scratch = Path()
        self._shared: dict[str, str] = {}  # each path that every node must see, and what to call it
        self._checked_nodes: set[str] = set()

    def __exit__(self, *error: Any) -> None:
        self._cluster = None
        self._shared.clear()
        self._session.__exit__(*error)

    def start(self) -> None:
        self._started()

    def admit(self, demands: Sequence[Demand], paths: Sequence[str]) -> Capacity:
        """Under an autoscaler that publishes no node types, this waits for the first nodes, to see what they are."""
        for demand in dict.fromkeys(demands):
            self._capacity_for(JOB, demand).slot(demand)
        if self.local:
            return self._capacity_for(JOB, ANY_DEVICE)
        if not (self.workspace.remote or self._shared):
            marker = self.workspace.root / "locks" / f"shared-{uuid.uuid4().hex}"
            write_text(marker, "")
            self._session.callback(marker.unlink, missing_ok=True)
            self._shared[str(marker)] = f"the workspace {self.workspace.root}"
        self._shared |= {path: path for path in paths}
        self._checked_nodes.clear()
        self._check_new_nodes()
        return self._started().capacity()

    def slot(self, demand: Demand) -> Slot:
        """On a cluster, this waits until the nodes for one are up. `at_once` counts those that may follow."""
        slot = self._capacity_for(JOB, demand).slot(demand)
        if self.local:
            return slot
        cluster = self._started()
        if not cluster.is_up(slot):
            self._wait_for(JOB, slot)
        return replace(slot, at_once=cluster.at_once(slot))

    def storage(self) -> dict[str, Any]:
        """RunConfig arguments for Ray's own bookkeeping, which every node must reach. Resuming does not use it."""
        self.start()
        name = uuid.uuid4().hex[:12]
        if self.local:
            return {"name": name, "storage_path": str(self._scratch)}
        if not self.workspace.remote:
            return {"name": name, "storage_path": str(self.workspace.root / "logs/ray")}
        from pyarrow.fs import FSSpecHandler, PyFileSystem

        return {
            "name": name,
            "storage_path": f"{self.workspace.location.split('://')[1]}/logs/ray",
            "storage_filesystem": PyFileSystem(FSSpecHandler(self.workspace.bucket)),
        }

    def pool[Item, Result](
        self,
        label: str,
        build: Callable[[Worker], Callable[[Item], Result]],
        items: Sequence[Item],
        demand: Demand = ANY_DEVICE,
    ) -> Iterator[Result]:
        if not items:
            return
        cluster = self._started()
        from mmtlab.engines.ray_pool import map_items

        slot = cluster.capacity_for(label, demand).actor_slot(demand)
        self._wait_for(label, slot)
        with cluster.watching(label, slot):
            yield from map_items(build, items, slot, cluster.most_actors(slot, len(items)), self.workspace)

    def execute[T](self, tasks: Sequence[Task[T]], on_event: OnEvent) -> Iterator[tuple[int, T | Failure]]:
        if not tasks:
            return
        cluster = self._started()
        from mmtlab.engines.ray_tasks import one_worker, run_all
        from mmtlab.engines.ray_train import worker_group

        launches = []
        for task in tasks:
            slot = cluster.capacity_for(task.label, task.demand).slot(task.demand, side_by_side=len(tasks))
            if slot.workers == 1:
                launches.append(one_worker(task.work, slot, self.workspace))
            else:
                launches.append(worker_group(task.work, slot, self.workspace, self.storage(), self.local))
        self._wait_for(tasks[0].label, launches[0].slot)
        with cluster.watching(JOB, launches[0].slot):
            yield from run_all(launches, on_event, cluster.at_once)

    def _started(self) -> Cluster:
        if self._cluster is None:
            self._scratch = self._session.enter_context(ray_session(self.address, self.workspace))
            from mmtlab.engines.ray_cluster import Cluster, joined_cluster

            self._cluster = Cluster() if self.local else joined_cluster()
        return self._cluster

    def _capacity_for(self, label: str, demand: Demand) -> Capacity:
        if self.local and self._cluster is None:
            return Capacity.of_this_machine()
        return self._started().capacity_for(label, demand)

    def _wait_for(self, label: str, slot: Slot) -> None:
        if not self.local:
            self._started().wait_for(label, slot)
            self._check_new_nodes()

    def _check_new_nodes(self) -> None:
        if self._shared and (unseen := self._started().first_unseen(list(self._shared), self._checked_nodes)):
            path, node = unseen
            raise not_shared(self._shared[path], node)
