"""The lines to translate and their images, read as they arrive and never all at once."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import TYPE_CHECKING, NamedTuple

from mmtlab.corpus.finding import find_image
from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.corpus.text import lines_of, opened, require_file, require_rows, tidy
from mmtlab.errors import InputError

if TYPE_CHECKING:
    from mmtlab.corpus.images import ImageSource

MAX_CHARACTERS = 20 * MAX_TOKENS  # more than any sentence of MAX_TOKENS has
GATHERING_SECONDS = 0.02  # how long a line from a pipe waits for others


class Line(NamedTuple):
    number: int  # from 1
    sentence: str
    real: "ImageSource | None" = None
    drawn: "ImageSource | None" = None
    target: str | None = None  # a given translation, to be scored


def trimmed(sentence: str) -> str:
    return tidy(sentence)[:MAX_CHARACTERS]


class Input:
    """Sentences from a file or, for None, from stdin, the lists that name their images, and any given translations."""

    def __init__(
        self, sentences: Path | None, real: Path | None = None, drawn: Path | None = None, targets: Path | None = None
    ) -> None:
        self.sentences = sentences
        self.lists = real, drawn
        self.targets = targets
        paths = [path for path in (sentences, real, drawn, targets) if path]
        for path in paths:
            require_file(path)
        self.from_files = sentences is not None and all(path.is_file() for path in paths)
        self.total = _lines_in_step(paths) if self.from_files else None  # a pipe can be read only once

    def without_images(self) -> "Input":
        return Input(self.sentences, targets=self.targets) if any(self.lists) else self

    def __iter__(self) -> Iterator[Line]:
        listed = [_read(path) if path else () for path in (self.targets, *self.lists)]
        for number, (sentence, target, *names) in enumerate(zip_longest(_read(self.sentences), *listed), 1):
            text = None if sentence is None else trimmed(sentence)
            real, drawn = (_image(path, name, number, text) for path, name in zip(self.lists, names, strict=True))
            if self.targets and (text and target is None or text is None and (target or "").strip()):
                raise InputError(f"{self.targets} and the input differ in length: only one has a line {number}.")
            if text is not None:
                yield Line(number, text, real, drawn, trimmed(target or "") if self.targets else None)

    def batches(self, size: int) -> Iterator[list[Line]]:
        """Full batches from files, and from a pipe whatever has arrived. A fault follows the lines before it."""
        arrived: Queue[Line | Exception | None] = Queue(size)
        Thread(target=self._feed, args=[arrived], daemon=True).start()
        while True:
            taken = [arrived.get()]
            deadline = time.monotonic() + GATHERING_SECONDS
            with suppress(Empty):
                while isinstance(taken[-1], Line) and len(taken) < size:
                    taken.append(arrived.get(timeout=None if self.from_files else max(0, deadline - time.monotonic())))
            if lines := [line for line in taken if isinstance(line, Line)]:
                yield lines
            if isinstance(taken[-1], Exception):
                raise taken[-1]
            if taken[-1] is None:
                return

    def _feed(self, arrived: "Queue[Line | Exception | None]") -> None:
        try:
            for line in self:
                arrived.put(line)
        except Exception as error:  # raised again by the thread that translates
            arrived.put(error)
        else:
            arrived.put(None)


def _read(path: Path | None) -> Iterator[str]:
    # A reader of its own for stdin: Python cannot exit while a thread waits on sys.stdin.
    with opened(path) if path else open(sys.stdin.fileno(), "rb", closefd=False) as file:
        yield from lines_of(file, str(path or "stdin"))


def _lines_in_step(paths: list[Path]) -> int:
    """The first file's lines. A list of another length pairs sentences wrongly, so it is refused before any output."""
    lengths, rows = dict.fromkeys(paths, 0), 0
    for path in paths:
        for number, line in enumerate(_read(path), 1):
            lengths[path] = number
            rows = max(rows, number) if line.strip() else rows
    require_rows(lengths, rows)
    return lengths[paths[0]]


def _image(listing: Path | None, name: str | None, number: int, sentence: str | None) -> str | None:
    """The file that a list names, relative to the list or to the current folder."""
    name = (name or "").strip()
    if not listing or not (name or sentence):
        return None
    if sentence is None:
        raise InputError(f"{listing} has more lines than the input, which has {number - 1}.")
    if not name:
        raise InputError(f"{listing}: line {number} has a sentence but no image.")
    found = find_image(name, [listing.parent, Path.cwd()])
    if sentence and not found:
        raise InputError(f"{listing}, line {number}: {name}: no such file, beside the list or in the current folder.")
    return found
