"""Reading lines of text."""

import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mmtlab.errors import InputError

MAX_FILE_BYTES = 512 << 20
MAX_LINE_BYTES = 1 << 20
FIRST_LINE_ENDS_IN_CR = re.compile(rb"[^\r\n]*\r+(?![\r\n])")


def require_file(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path}: no such file.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file's bytes, unpacked if its name ends in .gz."""
    require_file(path)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_lines(path: Path, cr_ends_lines: bool = False) -> list[str]:
    """With `cr_ends_lines`, a file whose first line ends in CR alone is taken to end every line so."""
    over_the_limit = InputError(f"{path} is over the limit of 512 MiB for a text file.")
    with opened(path) as file:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise over_the_limit
        if cr_ends_lines and FIRST_LINE_ENDS_IN_CR.match(file.peek(1 << 16)):  # type: ignore[attr-defined]
            file = io.BytesIO(file.read(MAX_FILE_BYTES + 1).replace(b"\r", b"\n"))
        lines, size = [], 0
        for line in lines_of(file, str(path)):
            size += len(line.encode()) + 9  # so that a flood of empty lines meets the limit too
            if size > MAX_FILE_BYTES:
                raise over_the_limit
            lines.append(line)
        return lines


def lines_of(file: IO[bytes], name: str) -> Iterator[str]:
    """UTF-8 lines as they arrive. Only LF ends one. The CR before it is dropped, and so is a byte-order mark
    at the start of any line, since files joined with `cat` keep theirs."""
    for number, raw in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
        if len(raw) > MAX_LINE_BYTES:
            raise InputError(f"{name}, line {number}: over the limit of 1 MiB a line.")
        if b"\0" in raw:
            raise InputError(f"{name}, line {number}: not UTF-8 text, since it holds a NUL. Save the file as UTF-8.")
        try:
            line = raw.decode().lstrip("\ufeff").removesuffix("\n").rstrip("\r")
        except ValueError:
            raise InputError(f"{name}, line {number}: not UTF-8. Save the file as UTF-8.") from None
        if number == 1 and "\r" in line and not raw.endswith(b"\n"):
            raise InputError(f"{name} ends its lines with CR alone. Save it with LF or CRLF line ends.")
        yield line


def in_step(files: Mapping[Any, list[str]]) -> dict[Any, list[str]]:
    """Files that must have a line for each row, without the blank lines that follow the last row of any."""
    rows = max((row for lines in files.values() for row, line in enumerate(lines, 1) if line.strip()), default=0)
    require_rows({name: len(lines) for name, lines in files.items()}, rows)
    return {name: lines[:rows] for name, lines in files.items()}


def require_rows(lengths: Mapping[Any, int], rows: int) -> None:
    if any(length < rows for length in lengths.values()):
        listing = "; ".join(f"{name} has {min(rows, length)}" for name, length in lengths.items())
        raise InputError(f"These must have the same number of lines: {listing}.")


def tidy(sentence: str) -> str:
    """Composed accents, and single spaces."""
    return " ".join(unicodedata.normalize("NFC", sentence).split())
