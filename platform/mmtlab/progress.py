"""Messages and progress bars. All of them go to stderr."""

import sys
import threading
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 25


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar with a time estimate. It stays hidden for quick work."""
    shared = {"desc": label, "total": total, "initial": done, "unit": f" {unit}"}
    if sys.stderr.isatty():
        return tqdm(**shared, delay=1, mininterval=0.3, maxinterval=60, dynamic_ncols=True)
    return _LogLines(**shared, bar_format="{desc}: {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]")


class _LogLines(tqdm):
    """A bar for a log, whose readers wait for whole lines. A clock writes them, so a slow step is no silence."""

    def __init__(self, **options: Any) -> None:
        self.ended = threading.Event()
        self.shown = False
        super().__init__(**options, delay=float("inf"))  # tqdm itself never draws
        threading.Thread(target=self._report, daemon=True).start()

    def _report(self) -> None:
        while not self.ended.wait(LOG_SECONDS):
            self._write_line()

    def _write_line(self) -> None:
        self.shown = True
        print(self, file=sys.stderr, flush=True)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        return False

    def clear(self, nolock: bool = False) -> None:
        """There is nothing on the screen to clear."""

    def close(self) -> None:
        if self.shown and not self.ended.is_set():
            self._write_line()
        self.ended.set()
        super().close()
