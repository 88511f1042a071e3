"""The workspace: a folder of plain files, or a bucket with a cache of it on each node.

All code names its files by paths under `root`. What is written through `writing` reaches every node,
and `fetch` gives the current content of a path; nothing else needs to know which kind of workspace it has.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mmtlab import progress
from mmtlab.bucket import Bucket
from mmtlab.errors import InputError, redact
from mmtlab.files import atomic, delete, fingerprint, is_whole, json_if_whole, json_text, visible_files


@dataclass(frozen=True)
class Workspace:
    location: str

    @staticmethod
    def at(location: str | Path | None) -> Workspace:
        # `ray job submit` runs in a temporary copy of the project, which Ray deletes.
        submitted = "working_dir_files" in Path.cwd().parts
        default = "~/mmtlab-workspace" if submitted else "workspace"
        text = str(location or os.environ.get("MMTLAB_WORKSPACE") or default)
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
    def of_runs(runs: Sequence[str], location: str | Path | None) -> Workspace:
        """The workspace that was named, or else the one that holds the first of these run folders."""
        if location or "MMTLAB_WORKSPACE" in os.environ:
            return Workspace.at(location)
        for run in runs:
            if "://" in run or Path(run).is_dir():
                place = run if "://" in run else str(Path(run).resolve())
                holder, found, _ = place.rpartition("/runs/")
                if found:
                    return Workspace.at(holder)
        return Workspace.at(None)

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
        """The bucket's fsspec file system."""
        return self._bucket.filesystem

    @property
    def _bucket(self) -> Bucket:
        return Bucket(self.location, self.root)

    def url(self, path: Path) -> str:
        """Where a path under `root` is for every node."""
        return self._bucket.url(path) if self.remote else str(path)

    def lock(self, name: str) -> FileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / name, thread_local=False)

    def is_locked(self, name: str) -> bool:
        if not (self.root / "locks" / name).exists():
            return False
        try:
            with self.lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def holding(self, name: str, what: str) -> Iterator[None]:
        """Hold a lock, and say so if another command has to finish with it first."""
        if self.is_locked(name):
            progress.say(f"Waiting for another command that is working on {what}.")
        with self.lock(name):
            yield

    def sizes(self, path: Path) -> dict[Path, int]:
        """The bytes of each published file at or under `path`."""
        if self.remote:
            return {file: details["size"] for file, details in self._bucket.listing(path).items()}
        return {file: file.stat().st_size for file in self.files(path) if file.exists()}

    def files(self, path: Path) -> list[Path]:
        """The published files at or under `path`."""
        if self.remote:
            return list(self._bucket.listing(path))
        return [path] if path.is_file() else visible_files(path)

    def children(self, folder: Path) -> list[Path]:
        """The published files and folders directly in `folder`."""
        return self._bucket.children(folder) if self.remote else sorted(folder.glob("[!.]*"))

    def is_whole(self, file: Path) -> bool:
        """Whether a file is there, and was not cut short."""
        try:
            with self._bucket.open(file) if self.remote else file.open("rb") as content:
                return is_whole(content, file.suffix)
        except FileNotFoundError:
            return False

    def fetch(self, path: Path, pattern: str = "*") -> Path:
        """`path`, now holding what is published there."""
        if self.remote:
            self._bucket.download(path, pattern)
        return path

    def read_json(self, file: Path) -> dict[str, Any] | None:
        """None where the file is missing or damaged."""
        return json_if_whole(self.fetch(file))

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a name to write a file or folder under. Once whole, it replaces `path` for every node."""
        with atomic(path) as partial:
            yield partial
            versions = self._bucket.upload(partial, path) if self.remote else {}
        self._bucket.remember(versions)

    def write_text(self, file: Path, text: str) -> None:
        with self.writing(file) as partial:
            partial.write_text(text, encoding="utf-8", newline="\n")

    def write_json(self, file: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
        self.write_text(file, json_text(content, indent))

    def remove(self, path: Path) -> None:
        """Delete a file or folder, for every node."""
        if self.remote:
            self._bucket.remove(path)
        else:
            delete(path)
