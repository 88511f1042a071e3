"""The tracking store: a server that the job names, or SQLite in the workspace."""

import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mmtlab.errors import InputError, redact
from mmtlab.files import atomic, fingerprint
from mmtlab.workspace import Workspace


def _sqlite(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


@dataclass(frozen=True)
class Store:
    workspace: Workspace
    given: str | None = field(repr=False)  # may hold a password

    @staticmethod
    def of(workspace: Workspace, uri: str | None = None) -> "Store":
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
        if workspace.remote and not uri:
            raise InputError("SQLite cannot live in a bucket. Set tracking.uri to a server, or tracking.enabled=false.")
        return Store(workspace, uri)

    @property
    def uri(self) -> str:
        return self.given or _sqlite(self.workspace.root / "mlflow.db")

    @property
    def id(self) -> str:
        return fingerprint(redact(self.given)) if self.given else "workspace"

    def client(self) -> Any:
        from mlflow import MlflowClient

        with self.workspace.lock("mlflow"):  # processes that make one database at once break it
            if not self.given and not (database := self.workspace.root / "mlflow.db").exists():
                with atomic(database) as partial:  # one that a kill left half made would never open again
                    MlflowClient(_sqlite(partial))
            client = MlflowClient(self.uri, self.uri)
            if not self.given:
                self._follow_move()
        return client

    def experiment(self, client: Any, name: str) -> str:
        with self.workspace.lock("mlflow"):
            found = client.get_experiment_by_name(name)
            if found and found.lifecycle_stage == "deleted":
                client.restore_experiment(found.experiment_id)
            place = None if self.given else (self.workspace.root / "mlartifacts").as_uri()
            return found.experiment_id if found else client.create_experiment(name, place)

    def ui_command(self, port: int) -> list[str]:
        self.client()
        options = ["--backend-store-uri", self.uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        return [sys.executable, "-m", "mlflow", "server", *options, "--no-serve-artifacts"]

    def _follow_move(self) -> None:
        """MLflow stores absolute artifact paths, and has no call to change them."""
        here = self.workspace.root.as_uri()
        columns = {"experiments": "artifact_location", "runs": "artifact_uri", "logged_models": "artifact_location"}
        with closing(sqlite3.connect(self.workspace.root / "mlflow.db", timeout=60)) as database, database:
            for table, column in (*columns.items(), ("model_versions", "storage_location")):
                tail = f"substr({column}, instr({column}, '/mlartifacts'))"
                moved = f"instr({column}, '/mlartifacts') > 0 AND {column} != :here || {tail}"
                database.execute(f"UPDATE {table} SET {column} = :here || {tail} WHERE {moved}", {"here": here})
