"""Messages and progress bars. All of them go to stderr."""

import sys

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar with a time estimate. It stays hidden for quick work, and redraws rarely in a log file."""
    style = {"mininterval": 0.3, "dynamic_ncols": True} if sys.stderr.isatty() else {"mininterval": 20, "position": 0}
    return tqdm(desc=label, total=total, initial=done, unit=f" {unit}", delay=1, maxinterval=60, **style)
