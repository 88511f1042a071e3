"""Make MLflow show what a folder holds. A thread of the driver does it, and doing it twice changes nothing."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmtlab import progress
from mmtlab.errors import redact
from mmtlab.files import fingerprint, json_if_whole, write_json
from mmtlab.job.settings import Job
from mmtlab.job.syntax import flattened
from mmtlab.stored import Stored
from mmtlab.tracking.entries import Entry, Status
from mmtlab.tracking.store import Store
from mmtlab.workspace import Workspace

MAX_VALUE = 6000  # characters; MLflow's limit for a parameter


class Link(Stored):
    """mlflow.json: the MLflow run that mirrors a folder, and how much it has."""

    store: str
    database: str | None = None  # changes when the workspace's database is made anew
    run_id: str
    update: float = 0  # of the last record sent
    version: str | None = None  # of the last entry sent whole


class Tracker:
    """Use it in a `with` block: runs still RUNNING at its end become FAILED, or KILLED after an interrupt."""

    def __init__(self, workspace: Workspace, store: Store | None, experiment: str = "mmtlab") -> None:
        self.workspace = workspace
        self.store = store
        self.experiment = experiment
        self.thread = ThreadPoolExecutor(1)
        self.waiting: dict[Path, Entry] = {}  # the newest entry of each folder that the thread has yet to send
        self.running: dict[str, FileLock] = {}  # by MLflow's run id; a free lock tells that the owner died
        self.broken = False

    @staticmethod
    def of(job: Job, workspace: Workspace) -> Tracker:
        return Tracker(workspace, Store.of(workspace, job.tracking.uri) if job.tracking.enabled else None, job.name)

    def __enter__(self) -> Tracker:
        self._later(self._close_abandoned)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.thread.submit(self._abandon, "FAILED" if kind and issubclass(kind, Exception) else "KILLED")
        self._later(self._close_abandoned)
        self.thread.shutdown()

    def connect(self) -> None:
        """Import MLflow and open the store now, while the first training starts up."""
        self._later(lambda: self._client)

    def sync(self, entry: Entry) -> None:
        self.waiting[entry.folder] = entry
        self._later(lambda: self._send(self.waiting.pop(entry.folder, None)))

    def link(self, folder: Path) -> Link | None:
        stored = self.workspace.read_json(folder / "mlflow.json")
        return Link(**stored) if stored and self.store and stored["store"] == self.store.id else None

    @cached_property
    def _client(self) -> Any:
        assert self.store
        return self.store.client()

    def _later(self, work: Callable[[], object]) -> None:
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

    def _send(self, entry: Entry | None) -> None:
        if entry is None:  # a newer one went in its place
            return
        with self.workspace.lock(f"mlflow-{fingerprint(self.workspace.url(entry.folder))}"):
            link = self.link(entry.folder)
            if link and not self._is_there(link):
                link = None
            if link and link.version == entry.version and entry.status != "RUNNING":
                return
            if link is None or not self._exists(link.run_id):  # its user may have deleted it
                link = self._create(entry)
            if link.run_id not in self.running:
                self._open(link, entry)
            self._log(link, entry)
            if entry.status != "RUNNING":
                self._client.set_terminated(link.run_id, entry.status)
                self._marker(link.run_id).unlink(missing_ok=True)
                self.running.pop(link.run_id).release()
            update = max([link.update, *(record["update"] for record in entry.history)])
            self._save(entry.folder, link.model_copy(update={"update": update, "version": entry.version}))

    def _is_there(self, link: Link) -> bool:
        """The workspace's own database is not opened for this, since importing MLflow takes seconds."""
        assert self.store
        if self.store.given:
            return self._exists(link.run_id)
        return self.store.is_whole() and link.database == self.store.database_id()

    def _exists(self, run_id: str) -> bool:
        from mlflow.exceptions import MlflowException

        try:
            return self._client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise

    def _create(self, entry: Entry) -> Link:
        assert self.store
        parent = self.link(entry.parent) if entry.parent else None
        tags = {"mlflow.parentRunId": parent.run_id} if parent else {}
        experiment = self.store.experiment(self._client, self.experiment)
        run = self._client.create_run(experiment, tags=tags, run_name=entry.name)
        link = Link(store=self.store.id, database=self.store.database_id(), run_id=run.info.run_id)
        self._save(entry.folder, link)
        return link

    def _open(self, link: Link, entry: Entry) -> None:
        lock = self.workspace.lock(link.run_id)
        lock.acquire()
        self.running[link.run_id] = lock
        write_json(self._marker(link.run_id), {"status": "KILLED"})
        self._client.update_run(link.run_id, "RUNNING")

    def _log(self, link: Link, entry: Entry) -> None:
        from mlflow.entities import Metric, Param, RunTag

        known = self._client.get_run(link.run_id).data.params  # MLflow refuses to change a parameter
        params = [Param(key, value) for key, value in _texts(entry.params).items() if key not in known]
        tags = [RunTag(key, value) for key, value in _texts(entry.tags).items()]
        points = []
        for record in entry.history:
            if record["update"] > link.update:
                points += [(key, value, record["update"]) for key, value in record.items() if key != "update"]
        ended = entry.status != "RUNNING"
        if ended:
            points += [(key, value, 0) for key, value in flattened(entry.metrics).items() if _is_number(value)]
        now = int(time.time() * 1000)
        metrics = [Metric(_name(key), float(value), now, int(step)) for key, value, step in points]
        self._client.log_batch(link.run_id, metrics=metrics, params=params, tags=tags)
        for file in entry.files:
            if ended and self.workspace.fetch(file).is_file():
                self._client.log_artifact(link.run_id, str(file))

    def _save(self, folder: Path, link: Link) -> None:
        self.workspace.write_json(folder / "mlflow.json", link.plain())

    def _marker(self, run_id: str) -> Path:
        """It stands while a run is RUNNING, and holds the status that the run gets if its owner is gone."""
        assert self.store
        return self.workspace.root / "tracking" / self.store.id / f"{run_id}.json"

    def _abandon(self, status: Status) -> None:
        for run_id, lock in self.running.items():
            try:
                write_json(self._marker(run_id), {"status": status})
            finally:
                lock.release()

    def _close_abandoned(self) -> None:
        for marker in self._marker("any").parent.glob("[!.]*.json"):
            if self.workspace.is_locked(marker.stem):
                continue
            if (stored := json_if_whole(marker)) and self._exists(marker.stem):
                self._client.set_terminated(marker.stem, stored["status"])
            marker.unlink(missing_ok=True)


def _texts(values: Any) -> dict[str, str]:
    return {_name(key): str(value)[:MAX_VALUE] for key, value in flattened(values).items()}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


def _name(key: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", key)
