"""What `ray job submit` has uploaded cannot be relied on, where nodes share a machine.

Each node deletes the upload and unpacks it again when it first takes part in the job. Nodes on one machine share that
folder, so running processes lose their current directory for good, and mmtlab's files for a moment.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

PACKAGE = Path(__file__).parent


def submitted_config() -> str:
    """Ray's JSON for a job that was submitted with an upload. Empty in any other process, that job's workers too."""
    config = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
    return config if "working_dir" in config else ""


def copy_of_package() -> str:
    """It lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="mmtlab-code-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return str(shutil.copytree(PACKAGE, Path(folder, PACKAGE.name)))
