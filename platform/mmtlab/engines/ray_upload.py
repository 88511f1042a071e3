"""Keep a submitted job clear of its upload, where nodes share a machine.

Each node that joins deletes the upload and unpacks it again. Nodes on one machine share that folder, so running
processes lose their current directory for good, and mmtlab's files for a moment.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
HOOK = "worker_process_setup_hook"


@contextmanager
def outside_the_upload(scratch: Path, joins: bool) -> Iterator[dict[str, Any]]:
    """Move this process away. Yields the runtime environment that moves the workers on its machine to a copy."""
    submitted = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "") if joins else ""
    if "working_dir" not in submitted or HOOK in submitted:  # Ray takes one hook, and the job's own comes first
        yield {}
        return
    folder = str(scratch / "code")
    shutil.copytree(PACKAGE, Path(folder, PACKAGE.name))

    def move() -> None:
        if os.path.isdir(folder):
            os.chdir("/")
            sys.path.insert(0, folder)

    with chdir(scratch):
        yield {HOOK: move}
