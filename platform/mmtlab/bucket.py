"""A workspace in a bucket, with this node's cache of it. Paths are always those in the cache."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from mmtlab.files import atomic, delete, fingerprint, visible_files, write_text

TRANSFERS = 8  # at once
LAST = "model.json"  # it says that its folder is whole


@dataclass(frozen=True)
class Bucket:
    location: str
    cache: Path

    @property
    def filesystem(self) -> Any:
        import fsspec

        return fsspec.core.url_to_fs(self.location, use_listings_cache=False)[0]

    def url(self, path: Path) -> str:
        return f"{self.location}/{path.relative_to(self.cache).as_posix()}".removesuffix("/.")

    def listing(self, path: Path) -> dict[Path, dict[str, Any]]:
        """The objects at or under `path`, each with what the bucket says of it."""
        prefix = self.location.partition("://")[2].strip("/")
        found = self.filesystem.find(self.url(path), detail=True)
        return {
            self.cache / name.lstrip("/").removeprefix(f"{prefix}/"): details for name, details in sorted(found.items())
        }

    def children(self, folder: Path) -> list[Path]:
        try:
            names = self.filesystem.ls(self.url(folder), detail=False)
        except FileNotFoundError:
            return []
        return sorted(folder / name.rstrip("/").rpartition("/")[2] for name in names)

    def open(self, file: Path) -> IO[bytes]:
        """The object itself, read by ranges."""
        return self.filesystem.open(self.url(file), "rb", cache_type="none")

    def upload(self, written: Path, path: Path) -> dict[Path, str]:
        """Publish the file or folder `written` as `path`. Returns the version of each object."""
        if written.is_dir():
            self.remove(path)
        files = visible_files(written) if written.is_dir() else [written]
        versions = {}
        for file in sorted(files, key=lambda file: file == written / LAST):
            target = path / file.relative_to(written)
            self.filesystem.put_file(str(file), self.url(target))
            versions[target] = _version(self.filesystem.info(self.url(target)))
        return versions

    def remember(self, versions: dict[Path, str]) -> None:
        """Note which version of each object the cache now holds."""
        for file, version in versions.items():
            write_text(self._stamp(file), f"{version} {file.stat().st_size}")

    def download(self, path: Path, pattern: str) -> None:
        """Make the cache at and under `path` equal the bucket, for the files that match the pattern."""
        cached = [path] if path.is_file() else visible_files(path)
        published = self.listing(path)
        for file in cached:
            if file not in published:
                file.unlink(missing_ok=True)

        def refresh(file: Path) -> None:
            version, stamp = _version(published[file]), self._stamp(file)
            if file.exists() and stamp.exists() and stamp.read_text() == f"{version} {file.stat().st_size}":
                return
            with atomic(file) as partial:
                self.filesystem.get_file(self.url(file), str(partial))
            self.remember({file: version})

        with ThreadPoolExecutor(TRANSFERS) as pool:
            list(pool.map(refresh, [file for file in published if file.match(pattern)]))

    def remove(self, path: Path) -> None:
        for file in sorted(self.listing(path), key=lambda file: file != path / LAST):
            self.filesystem.rm_file(self.url(file))
        delete(path)

    def _stamp(self, file: Path) -> Path:
        return self.cache / ".versions" / fingerprint(self.url(file))


def _version(details: dict[str, Any]) -> str:
    """What changes when an object is written again. Each kind of bucket has its own name for it."""
    marks = (details.get(key) for key in ("ETag", "etag", "mtime", "created"))
    return fingerprint(details["size"], str(next(filter(None, marks), None)))
