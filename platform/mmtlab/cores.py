"""How many cores this process has."""

import os


def usable_cores() -> int:
    """Those that this process may run on, which under Slurm or taskset are not all of the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
