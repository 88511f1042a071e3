"""A run's work as an engine takes it. PyTorch is imported on the worker alone."""

from collections.abc import Sequence
from functools import partial

from mmtlab.engines.engine import Task
from mmtlab.engines.resources import Demand
from mmtlab.engines.worker import Worker
from mmtlab.runs.events import Decoded, Rung
from mmtlab.runs.run import Run


def task_of(run: Run, decodes: bool) -> Task[dict[str, Decoded]]:
    settings = run.job.train
    if run.folder.trained:  # decoding takes one worker
        settings = settings.model_copy(update={"workers": 1})
    return Task(run.label, partial(train_and_decode, run, decodes, None), Demand.of(settings))


def train_and_decode(
    run: Run, decodes: bool, rungs: Sequence[Rung] | None, worker: Worker
) -> dict[str, Decoded] | None:
    """Returns the translations by split on the first worker, and None on the others."""
    from torch import distributed

    from mmtlab.model.kernels import keep_freed_memory
    from mmtlab.stages.decode import decode
    from mmtlab.stages.train import train

    keep_freed_memory()
    if not run.folder.trained:
        train(run, worker, rungs)
    if distributed.is_initialized() and distributed.get_rank() > 0:
        return None
    return decode(run, worker) if decodes else {}
