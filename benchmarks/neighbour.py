"""What it costs a training on two cores when another program takes one of them."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bench import Bench, Figures, Skipped, tokens_per_second
from mmtlab.cores import usable_cores

# It ends with its parent, however that ends.
SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**5))"


def neighbour(bench: Bench) -> Figures:
    """Target tokens a second on CPU. A neighbour that costs only its core leaves `over_one_core` at 1 or more."""
    if not hasattr(os, "sched_setaffinity") or usable_cores() < 2:
        raise Skipped("It needs two cores, and Linux to pin processes to them.")
    first, second = sorted(os.sched_getaffinity(0))[:2]

    def speed(cores: set[int], workspace: str) -> float:
        job = bench.job(f"train.max_updates={bench.updates or 60}", f"train.cpus={len(cores)}", "train.gpus=0")
        with _pinned(cores):
            done = bench.run(*job, "tracking.enabled=false", "--until", "train", workspace=workspace, inline=True)
        return tokens_per_second(done.job.runs[0])

    one_core = speed({first}, "one-core")
    two_cores = speed({first, second}, "two-cores")
    with _busy(second):
        beside = speed({first, second}, "beside-neighbour")
    return {
        "one_core_tokens_per_second": one_core,
        "two_cores_tokens_per_second": two_cores,
        "beside_neighbour_tokens_per_second": beside,
        "over_one_core": beside / one_core,
        "over_two_cores": beside / two_cores,
    }


@contextmanager
def _pinned(cores: set[int]) -> Iterator[None]:
    """Processes that start inside may run on these cores alone."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def _busy(core: int) -> Iterator[None]:
    with _pinned({core}):
        process = subprocess.Popen([sys.executable, "-c", SPIN, str(os.getpid())])
    try:
        yield
    finally:
        process.kill()
        process.wait()
