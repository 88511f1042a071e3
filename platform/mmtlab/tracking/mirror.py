"""Mirror runs to MLflow from a thread of the driver, which alone owns them."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmtlab import progress
from mmtlab.errors import redact
from mmtlab.files import read_json, write_json
from mmtlab.job.settings import Job
from mmtlab.job.syntax import flattened
from mmtlab.tracking.store import Store
from mmtlab.workspace import Workspace


class Tracker:
    """Use it in a `with` block: runs still open at its end become FAILED, or KILLED after an interrupt."""

    def __init__(self, workspace: Workspace, store: Store | None, experiment: str = "mmtlab") -> None:
        self.workspace, self.store, self.name = workspace, store, experiment
        self.thread, self.open, self.broken = ThreadPoolExecutor(1), list[TrackedRun](), False

    @staticmethod
    def of(job: Job, workspace: Workspace) -> Tracker:
        return Tracker(workspace, Store.of(workspace, job.tracking.uri) if job.tracking.enabled else None, job.name)

    def __enter__(self) -> Tracker:
        self.later(self._close_abandoned)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for run in list(self.open):
            run.end("FAILED" if kind and issubclass(kind, Exception) else "KILLED")
        self.thread.shutdown()

    @cached_property
    def client(self) -> Any:
        assert self.store
        return self.store.client()

    def later(self, work: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                if not self.broken:
                    work()
            except Exception as error:
                self.broken = True
                progress.say(
                    f"MLflow failed, so nothing more is sent to it: {redact(error)[:300]}\n"
                    "The run folders are not affected. The same command sends what is missing."
                )

        if self.store:
            self.thread.submit(guarded)

    def connect(self) -> None:
        """Import MLflow and open the store now, while the first training starts up."""
        self.later(lambda: self.client)

    def wait(self) -> None:
        self.thread.submit(lambda: None).result()

    def state(self, folder: Path) -> dict[str, Any]:
        """What of this folder the store already has."""
        self.workspace.pull(folder / "mlflow.json")
        state = read_json(folder / "mlflow.json") if (folder / "mlflow.json").exists() else {}
        return state if self.store and state.get("store") == self.store.id else {}

    def has(self, folder: Path, version: str) -> bool:
        return not self.store or self.state(folder).get("version") == version

    def start(self, folder: Path, name: str, params: Mapping[str, Any], parent: TrackedRun | None = None) -> TrackedRun:
        """Open the folder's MLflow run, or reopen the one that an earlier command left."""
        run = TrackedRun(self, folder)
        self.open.append(run)
        self.later(lambda: run.begin(name, params, parent))
        return run

    def _close_abandoned(self) -> None:
        """An owner holds a lock while its run is open, so a free lock means that the owner died."""
        assert self.store
        for marker in (self.workspace.root / "tracking" / self.store.id).glob("[!.]*.json"):
            try:
                with self.workspace.lock(marker.stem).acquire(blocking=False):
                    if marker.exists() and self.exists(marker.stem):
                        self.client.set_terminated(marker.stem, read_json(marker)["status"])
                    marker.unlink(missing_ok=True)
            except Timeout:
                continue

    def exists(self, run_id: str) -> bool:
        from mlflow.exceptions import MlflowException

        try:
            return self.client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise


class TrackedRun:
    def __init__(self, tracker: Tracker, folder: Path) -> None:
        self.tracker, self.folder = tracker, folder
        self.state: dict[str, Any] = {}
        self.lock: FileLock | None = None

    def begin(self, name: str, params: Mapping[str, Any], parent: TrackedRun | None) -> None:
        from mlflow.entities import Param

        tracker, client, store = self.tracker, self.tracker.client, self.tracker.store
        assert store
        state = tracker.state(self.folder)
        if not (state and tracker.exists(state["run_id"])):
            tags = {"mlflow.parentRunId": parent.state["run_id"]} if parent else {}
            run = client.create_run(store.experiment(client, tracker.name), tags=tags, run_name=name)
            state = {"store": store.id, "run_id": run.info.run_id, "update": 0}
        self.state, self.lock = state, tracker.workspace.lock(state["run_id"])
        self.lock.acquire()
        self._mark("KILLED")
        self._remember(version=None)
        client.update_run(state["run_id"], "RUNNING")
        known = client.get_run(state["run_id"]).data.params  # MLflow refuses to change a parameter
        values = [Param(_name(key), str(value)[:6000]) for key, value in flattened(params).items()]
        client.log_batch(state["run_id"], params=[param for param in values if param.key not in known])

    def log_records(self, records: Sequence[Mapping[str, float]]) -> None:
        """Training records. Those already sent, before a resume, are passed over."""

        def send() -> None:
            if new := [record for record in records if record["update"] > self.state["update"]]:
                self._log([(key, value, r["update"]) for r in new for key, value in r.items() if key != "update"])
                self._remember(update=new[-1]["update"])

        self.tracker.later(send)

    def log_results(self, results: Mapping[str, Any], files: Sequence[Path] = ()) -> None:
        """Every number in nested results, and these files."""

        def send() -> None:
            self._log([(key, value, 0) for key, value in flattened(results).items() if isinstance(value, int | float)])
            for file in files:
                self.tracker.client.log_artifact(self.state["run_id"], str(file))

        self.tracker.later(send)

    def end(self, status: str, version: str | None = None, outcome: str | None = None) -> None:
        """`version` names what has now been mirrored whole, for `Tracker.has`."""

        def send() -> None:
            if outcome:
                self.tracker.client.set_tag(self.state["run_id"], "outcome", outcome)
            self.tracker.client.set_terminated(self.state["run_id"], status)
            self._remember(version=version)
            self._marker.unlink()

        def release() -> None:
            if self.lock:
                if self._marker.exists():  # the store is down; the next command sets the true state
                    self._mark(status)
                self.lock.release()

        self.tracker.open.remove(self)
        self.tracker.later(send)
        self.tracker.thread.submit(release)

    @property
    def _marker(self) -> Path:
        return self.tracker.workspace.root / "tracking" / self.state["store"] / f"{self.state['run_id']}.json"

    def _mark(self, status: str) -> None:
        write_json(self._marker, {"status": status})

    def _remember(self, **values: object) -> None:
        self.state |= values
        write_json(self.folder / "mlflow.json", self.state)
        self.tracker.workspace.push(self.folder / "mlflow.json")

    def _log(self, points: list[tuple[str, float, float]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(_name(key), float(value), now, int(step)) for key, value, step in points]
        self.tracker.client.log_batch(self.state["run_id"], metrics=metrics)


def _name(key: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", key)
