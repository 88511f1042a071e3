"""Whether resident memory stays flat over one training."""

import json
import sys

import psutil

from bench import Bench, Figures
from mmtlab.engines.inline import InlineEngine
from mmtlab.job.load import load_jobs
from mmtlab.runs.plan import Planner
from mmtlab.stages.prepare import prepare
from mmtlab.stages.tasks import task_of
from mmtlab.training.results import Trained
from mmtlab.workspace import Workspace


def memory(bench: Bench) -> Figures:
    """The most in the first quarter of the updates, and in the last. It trains in a process of its own."""
    job = bench.job(f"train.max_updates={bench.updates or 500}", "train.patience=null")
    samples = bench.python(__file__, bench.folder / "memory", *job).json
    last = samples[-1][0]
    early = max(gigabytes for update, gigabytes in samples if update <= last / 4)
    late = max(gigabytes for update, gigabytes in samples if update >= last * 3 / 4)
    return {"updates": last, "early_gb": early, "late_gb": late, "ratio": late / early}


def resident_memory(folder: str, job_file: str, *overrides: str) -> list[tuple[int, float]]:
    """The update and the gigabytes, each time that the training reports its progress."""
    workspace = Workspace.at(folder)
    run = Planner(workspace).plan(load_jobs(job_file, overrides))[0]
    prepare(run)
    samples = []

    def sample(task: int, event: object) -> None:
        if isinstance(event, Trained):
            samples.append((event.update, psutil.Process().memory_info().rss / 1e9))

    for _, outcome in InlineEngine(workspace).execute([task_of(run, decodes=False)], sample):
        if isinstance(outcome, Exception):
            raise outcome
    return samples


if __name__ == "__main__":
    print(json.dumps(resident_memory(*sys.argv[1:])))
