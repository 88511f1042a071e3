"""Atomic writes, versioned JSON, checks for cut files, and content fingerprints."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mmtlab.errors import InputError

FORMAT = 1
PARTIAL = "." + "[0-9a-f]" * 12 + ".*"  # the names that `atomic` writes under, as a glob pattern
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
PNG_END = b"IEND\xaeB`\x82"


class Damaged(InputError):
    """A stored file cannot be read."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`. The file or folder made there replaces `path` once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, replaced = _hidden_beside(path), _hidden_beside(path)
    try:
        yield partial
        for written in (*partial.rglob("*"), partial):
            _sync(written)
        if path.is_dir() and partial.is_dir():  # a rename cannot replace a folder that holds files
            os.replace(path, replaced)
        os.replace(partial, path)
    finally:
        delete(partial)
        delete(replaced)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def delete(path: Path) -> None:
    """Delete a file or a folder, if it is there. A link's target stays."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def json_text(content: Mapping[str, Any], indent: int | None = 1) -> str:
    return json.dumps({"format": FORMAT, **content}, ensure_ascii=False, indent=indent) + "\n"


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = 1) -> None:
    write_text(path, json_text(content, indent))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise Damaged(f"{path} is damaged ({error}). Restore it, or run its job to make it again.") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise Damaged(f"{path} was not written by mmtlab.")
    if content.pop("format") > FORMAT:
        raise InputError(f"{path} was written by a newer mmtlab. Upgrade mmtlab to open it.")
    return content


def json_if_whole(path: Path) -> dict[str, Any] | None:
    """None where the file is missing or damaged, for what can be made again."""
    try:
        return read_json(path)
    except (FileNotFoundError, NotADirectoryError, Damaged):
        return None


def is_whole(file: IO[bytes], suffix: str) -> bool:
    """Whether a file ends where its format says that it must. Of weights and images, only a few bytes are read."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        if suffix == ".safetensors":
            header_size = int.from_bytes(file.read(8), "little")
            tensors = json.loads(file.read(min(header_size, size, MAX_HEADER_BYTES)))
            ends = [tensor["data_offsets"][1] for name, tensor in tensors.items() if name != "__metadata__"]
            return size == 8 + header_size + max(ends, default=0)
        if suffix == ".png":
            file.seek(max(0, size - len(PNG_END)))
            return file.read() == PNG_END
        if suffix in (".json", ".bpe"):
            json.load(file)
    except (ValueError, KeyError, AttributeError):
        return False
    return True


def fingerprint(*parts: object, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def visible_files(folder: Path) -> list[Path]:
    """Every file under a folder, in order, but for hidden ones: partial writes and macOS's `._*`."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))
