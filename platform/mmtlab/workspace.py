"""The workspace: a folder of plain files, or a bucket with a cache of it on each node.

All code reads and writes under `root`. With a bucket, `push` publishes what was written and `pull`
fetches what others wrote; with a folder both do nothing.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmtlab.errors import InputError, redact
from mmtlab.files import atomic, fingerprint, visible_files

REWRITTEN = {"results.json", "sweep.json", "mlflow.json"}  # every other pulled file is written once


@dataclass(frozen=True)
class Workspace:
    location: str

    @staticmethod
    def at(location: str | Path | None) -> Workspace:
        # `ray job submit` runs in a temporary copy of the project, which Ray deletes.
        submitted = "working_dir_files" in Path.cwd().parts
        text = str(
            location or os.environ.get("MMTLAB_WORKSPACE") or ("~/mmtlab-workspace" if submitted else "workspace")
        )
        if "://" not in text:
            folder = Path(text).expanduser().resolve()
            if folder.is_file():
                raise InputError(f"The workspace {folder} is a file. Name a folder with --workspace.")
            if submitted and folder.is_relative_to(Path.cwd()):
                raise InputError(f"Ray deletes {folder} after the job. Give --workspace an absolute path or a bucket.")
            return Workspace(str(folder))
        if redact(text) != text:
            raise InputError("Give the workspace's credentials through the environment, not in its URL.")
        workspace = Workspace(text.rstrip("/"))
        try:
            workspace.bucket.ls("/".join(text.split("/")[:3]))
        except Exception as error:  # each storage backend has exceptions of its own
            raise InputError(f"Cannot open the workspace {text}: {type(error).__name__}: {error}") from None
        return workspace

    @staticmethod
    def of_runs(runs: Sequence[str], location: str | None) -> Workspace:
        """The workspace that was named, or else the one that holds the first of these run folders."""
        if location or "MMTLAB_WORKSPACE" in os.environ:
            return Workspace.at(location)
        names = (
            run.rstrip("/") if "://" in run else str(Path(run).resolve())
            for run in runs
            if "://" in run or Path(run).is_dir()
        )
        return Workspace.at(next((parts[0] for name in names if (parts := name.rsplit("/", 2))[1] == "runs"), None))

    def fetched(self, name: str) -> str:
        """A run's URL in this bucket as a local folder that holds its results. Any other name stays as it is."""
        if not (self.remote and name.startswith(f"{self.location}/")):
            return name
        folder = self.root / name.removeprefix(f"{self.location}/")
        self.pull(folder, "*.json")
        return str(folder)

    @property
    def remote(self) -> bool:
        return "://" in self.location

    @property
    def root(self) -> Path:
        if not self.remote:
            return Path(self.location)
        cache = Path(os.environ.get("MMTLAB_CACHE") or Path.home() / ".cache/mmtlab")
        return cache / fingerprint(self.location)

    @property
    def bucket(self) -> Any:
        import fsspec

        return fsspec.core.url_to_fs(self.location, use_listings_cache=False)[0]

    def url(self, path: Path) -> str:
        """Where a path under `root` is for every node."""
        return f"{self.location}/{path.relative_to(self.root).as_posix()}"

    def lock(self, name: str) -> FileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / name, thread_local=False)

    def files(self, path: Path) -> list[Path]:
        """The published files at or under `path`, named as under `root`."""
        if not self.remote:
            return [path] if path.is_file() else visible_files(path)
        prefix = self.bucket._strip_protocol(self.location)
        return sorted(self.root / name[len(prefix) + 1 :] for name in self.bucket.find(self.url(path)))

    def push(self, path: Path) -> None:
        """Publish a file or folder. JSON files say that their neighbours are whole, so they go last."""
        if self.remote:
            files = [path] if path.is_file() else visible_files(path)
            for file in sorted(
                files, key=lambda file: (file.suffix == ".json", -len(file.parts), file.stem == "model")
            ):
                self.bucket.put_file(str(file), self.url(file))

    def pull(self, path: Path, pattern: str = "*") -> None:
        def fetch(file: Path) -> None:
            if file.match(pattern) and (file.name in REWRITTEN or not file.exists()):
                with atomic(file) as partial:
                    self.bucket.get_file(self.url(file), str(partial))

        if self.remote:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(fetch, self.files(path)))

    def remove(self, file: Path) -> None:
        file.unlink(missing_ok=True)
        if self.remote and self.bucket.exists(self.url(file)):
            self.bucket.rm_file(self.url(file))
