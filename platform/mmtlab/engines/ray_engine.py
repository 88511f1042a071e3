"""The engine that spreads work over Ray. Ray is imported and started only when there is work for it."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmtlab.engines.engine import ANY_DEVICE, Engine, OnEvent, Task
from mmtlab.engines.ray_start import cluster_address, ray_session
from mmtlab.engines.resources import Capacity, Demand, Slot
from mmtlab.engines.worker import Failure, Item, Result, T, Worker, not_shared
from mmtlab.files import write_text
from mmtlab.workspace import Workspace


class RayEngine(Engine):
    """Joins the cluster at `address`, or else embeds a Ray of its own, and is then `local`."""

    def __init__(self, address: str | None, workspace: Workspace) -> None:
        self.address = cluster_address(address)
        self.local = self.address is None
        self.workspace = workspace
        self._session = ExitStack()
        self._scratch: Path | None = None

    def __exit__(self, *error: Any) -> None:
        self._scratch = None
        self._session.__exit__(*error)

    def start(self) -> None:
        if self._scratch is None:
            self._scratch = self._session.enter_context(ray_session(self.address, self.workspace))

    def admit(self, demands: Sequence[Demand], paths: Sequence[str]) -> Capacity:
        capacity = self._capacity()
        for demand in demands:
            capacity.slot(demand)
        if not self.local:
            self._require_shared(paths)
        return capacity

    def slot(self, demand: Demand) -> Slot:
        return self._capacity().slot(demand)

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

    def pool(
        self,
        label: str,
        build: Callable[[Worker], Callable[[Item], Result]],
        items: Sequence[Item],
        demand: Demand = ANY_DEVICE,
    ) -> Iterator[Result]:
        if not items:
            return
        self.start()
        from mmtlab.engines.ray_pool import map_items

        yield from map_items(build, items, self._capacity().actor_slot(demand), self.workspace)

    def execute(self, tasks: Sequence[Task[T]], on_event: OnEvent) -> Iterator[tuple[int, T | Failure]]:
        if not tasks:
            return
        self.start()
        from mmtlab.engines.ray_tasks import one_worker, run_all
        from mmtlab.engines.ray_train import worker_group

        capacity = self._capacity()
        launches = []
        for task in tasks:
            slot = capacity.slot(task.demand, side_by_side=len(tasks))
            if slot.workers == 1:
                launches.append(one_worker(task.work, slot, self.workspace))
            else:
                launches.append(worker_group(task.work, slot, self.workspace, self.storage(), self.local))
        yield from run_all(launches, on_event)

    def _capacity(self) -> Capacity:
        if self.local and self._scratch is None:
            return Capacity.of_this_machine()
        self.start()
        from mmtlab.engines.ray_cluster import capacity

        return capacity()

    def _require_shared(self, paths: Sequence[str]) -> None:
        from mmtlab.engines.ray_cluster import first_unseen

        marker = self.workspace.root / "locks" / f"shared-{uuid.uuid4().hex}"
        wanted = list(dict.fromkeys(paths))
        if not self.workspace.remote:
            write_text(marker, "")
            self._session.callback(marker.unlink, missing_ok=True)
            wanted.insert(0, str(marker))
        if unseen := first_unseen(wanted):
            path, node = unseen
            raise not_shared(f"the workspace {self.workspace.root}" if path == str(marker) else path, node)
