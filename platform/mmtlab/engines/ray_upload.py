"""Keep a submitted job's driver and workers clear of its upload. `mmtlab.upload` says why."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from mmtlab.upload import submitted_config

HOOK = "worker_process_setup_hook"


@contextmanager
def outside_the_upload(scratch: Path, joins: bool) -> Iterator[dict[str, Any]]:
    """Move this process away. Yields the runtime environment that moves the workers on its machine to its copy."""
    submitted = submitted_config() if joins else ""
    if not submitted or HOOK in submitted:  # Ray takes one hook, and the job's own comes first
        yield {}
        return
    folder = str(Path(__file__).parents[2])  # a submitted job imports this module from its copy

    def move() -> None:
        if os.path.isdir(folder):
            os.chdir("/")
            sys.path.insert(0, folder)

    with chdir(scratch):
        yield {HOOK: move}
