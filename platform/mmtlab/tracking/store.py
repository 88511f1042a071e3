"""The tracking store: a server that the job names, or SQLite in the workspace."""

import os
import sqlite3
import sys
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mmtlab import progress
from mmtlab.errors import InputError, RunError, redact
from mmtlab.files import atomic, fingerprint, json_if_whole, write_json
from mmtlab.workspace import Workspace

ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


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
    def database(self) -> Path:
        return self.workspace.root / "mlflow.db"

    @property
    def uri(self) -> str:
        return self.given or _sqlite(self.database)

    @property
    def id(self) -> str:
        return fingerprint(redact(self.given)) if self.given else "workspace"

    def database_id(self) -> str | None:
        return None if self.given else (json_if_whole(self._id_file) or {}).get("id")

    def is_whole(self) -> bool:
        """Whether the workspace's database is there, and SQLite can read it."""
        if not self.database.is_file() or not self.database.stat().st_size:
            return False
        try:
            with closing(sqlite3.connect(self.database, timeout=60)) as database:
                database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        except sqlite3.OperationalError:  # it is busy, which is no damage
            raise
        except sqlite3.DatabaseError:
            return False
        return True

    def client(self) -> Any:
        from mlflow import MlflowClient

        with self.workspace.lock("mlflow"):  # processes that make one database at once break it
            if not self.given and not self.is_whole():
                self._make_database()
            client = MlflowClient(self.uri, self.uri)
            if not self.given:
                self._follow_move(client)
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

    @property
    def _id_file(self) -> Path:
        return self.workspace.root / "tracking/database.json"

    def _make_database(self) -> None:
        from mlflow import MlflowClient

        if self.database.exists():
            kept = self.database.replace(self.database.with_name(f"mlflow-damaged-{uuid.uuid4().hex[:8]}.db"))
            progress.say(f"mlflow.db was damaged, so it is made again from the run folders. It is kept as {kept}.")
        write_json(self._id_file, {"id": uuid.uuid4().hex})
        with atomic(self.database) as partial:  # one that a kill left half made would never open again
            MlflowClient(_sqlite(partial))

    def _follow_move(self, client: Any) -> None:
        """MLflow stores absolute artifact paths, and has no call to change them, so its tables are edited."""
        here = self.workspace.root.as_uri()
        places = [experiment.artifact_location for experiment in client.search_experiments()]
        if not any(place.endswith("/mlartifacts") and place != f"{here}/mlartifacts" for place in places):
            return
        try:
            with closing(sqlite3.connect(self.database, timeout=60)) as database, database:  # all or nothing
                for table, column in ARTIFACT_COLUMNS.items():
                    start = f"instr({column}, '/mlartifacts')"
                    database.execute(
                        f"UPDATE {table} SET {column} = ? || substr({column}, {start}) WHERE {start} > 0", [here]
                    )
        except sqlite3.OperationalError as error:
            raise RunError(
                f"The workspace has moved, and this MLflow's tables are not as expected ({error}). "
                "Delete mlflow.db, and it is made again from the run folders."
            ) from None
