"""Content digests of a job's files, remembered so that an unchanged file is read only once."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmtlab import progress
from mmtlab.cores import usable_cores
from mmtlab.errors import InputError
from mmtlab.files import file_digest, fingerprint, json_if_whole, visible_files, write_json
from mmtlab.workspace import Workspace


def content_key(path: str | Path) -> str:
    return file_digest(path)[:24]


class Digests:
    def __init__(self, workspace: Workspace) -> None:
        self.file = workspace.root / "cache/digests.json"
        self.known: dict[str, str] | None = None

    def images(self, paths: Iterable[str]) -> dict[str, str]:
        """Each image's digest. A new or changed one is decoded first, and all bad ones are refused together."""
        return self._of(paths, images=True)

    def model(self, name: str | Path) -> str:
        """A hub name as it is; for a file or folder, its content, wherever it lies."""
        path = Path(name)
        if not path.is_absolute():
            return str(name)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        files = visible_files(path) if path.is_dir() else [path]
        return fingerprint(list(self._of(map(str, files), images=False).values()))

    def _of(self, paths: Iterable[str], images: bool) -> dict[str, str]:
        def digest(path: str) -> str | InputError:
            if images:
                from mmtlab.corpus.images import load_image

                try:
                    load_image(path)
                except InputError as error:
                    return error
            return content_key(path)

        if self.known is None:
            self.known = (json_if_whole(self.file) or {}).get("digests", {})
        stamps = {}
        for path in dict.fromkeys(paths):
            stat = os.stat(path)  # ctime moves even when a copy restores mtime
            stamps[path] = f"{path}:{images:d}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
        if new := [path for path, stamp in stamps.items() if stamp not in self.known]:
            bad = []
            with ThreadPoolExecutor(usable_cores()) as pool, progress.bar("check files", len(new), "files") as bar:
                for path, result in zip(new, pool.map(digest, new), strict=True):
                    if isinstance(result, InputError):
                        bad.append(str(result))
                    else:
                        self.known[stamps[path]] = result
                    bar.update()
            write_json(self.file, {"digests": self.known}, indent=None)
            if bad:
                raise InputError(f"{len(bad)} image(s) cannot be read. Replace or remove:\n  " + "\n  ".join(bad))
        return {path: self.known[stamp] for path, stamp in stamps.items()}
