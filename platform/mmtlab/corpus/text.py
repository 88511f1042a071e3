"""Reading lines of text."""

import gzip
import unicodedata
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from mmtlab.errors import InputError
from mmtlab.job.languages import CHINESE, language_of

MAX_FILE_BYTES = 512 << 20
MAX_LINE_BYTES = 1 << 20


def read_lines(path: Path) -> list[str]:
    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: no such file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of 512 MiB for a text file.")
    opener: Any = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rb") as file:
            return lines_of(file, str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


def lines_of(file: IO[bytes], name: str) -> list[str]:
    """UTF-8 lines. Only LF ends one; the CR before it and a byte-order mark are dropped."""
    lines: list[str] = []
    size = 0
    while raw := file.readline(MAX_LINE_BYTES + 1):
        size += len(raw) + 8  # so that a flood of empty lines meets the limit too
        if len(raw) > MAX_LINE_BYTES or size > MAX_FILE_BYTES:
            raise InputError(f"{name}, line {len(lines) + 1}: over the limit of 1 MiB a line or 512 MiB a file.")
        try:
            if b"\0" in raw:
                raise ValueError("UTF-16 or binary")
            lines.append(raw.decode("utf-8-sig").removesuffix("\n").rstrip("\r"))
        except ValueError:
            raise InputError(f"{name}, line {len(lines) + 1}: not UTF-8. Save the file as UTF-8.") from None
        if len(lines) == 1 and "\r" in lines[0] and not raw.endswith(b"\n"):
            raise InputError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
    return lines


def in_step(files: Mapping[Any, list[str]]) -> dict[Any, list[str]]:
    """Files that must have a line for each row, without the blank lines that follow the last row of any."""
    rows = max((row for lines in files.values() for row, line in enumerate(lines, 1) if line.strip()), default=0)
    if any(len(lines) < rows for lines in files.values()):
        listing = "; ".join(f"{name} has {min(rows, len(lines))}" for name, lines in files.items())
        raise InputError(f"These must have the same number of lines: {listing}.")
    return {name: lines[:rows] for name, lines in files.items()}


def tidy(sentence: str) -> str:
    """Composed accents, and single spaces."""
    return " ".join(unicodedata.normalize("NFC", sentence).split())


def is_chinese(language: str) -> bool:
    return language_of(language).script in CHINESE
