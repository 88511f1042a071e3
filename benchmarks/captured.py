"""Each preset trained twice from the same weights: by replaying CUDA graphs, and by plain steps."""

import math
import traceback

import numpy as np

from bench import Bench, Figures, Pairs
from inputs import VALID_ROWS, made_up_pairs
from mmtlab.job.load import preset_names
from mmtlab.job.settings import Job
from stand_in import preset_jobs, trainer_of

RECIPE = [
    "train.lr=0.001",
    "train.warmup=2",
    "train.validate_every=2",
    "train.checkpoint_seconds=86400",  # a checkpoint also ends a record, so the clock would decide what each averages
]


def captured(bench: Bench) -> Figures:
    """For each preset, the largest relative `gap` between the two trainings' losses, and the `fall` of the captured.

    Pre-trained backbones are never captured, so their preset has nothing to compare. On CPU both trainings are plain.
    """
    pairs = made_up_pairs(bench.count or 2000)
    length = f"train.max_updates={bench.updates or 8}"
    figures = {}
    for job in preset_jobs(preset_names(), length, *RECIPE, *bench.overrides):
        if job.pretrained:
            continue
        try:
            replayed = _losses(bench, job, pairs, graphs=True)
            plain = _losses(bench, job, pairs, graphs=False)
        except Exception as error:  # the other presets may still work
            error.add_note(f"The preset was {job.method}.")
            traceback.print_exception(error)
            figures[f"{job.method}_gap"] = math.nan
        else:
            figures[f"{job.method}_gap"] = float(abs(replayed / plain - 1).max())
            figures[f"{job.method}_fall"] = float(1 - replayed[-1, 1] / replayed[0, 1])
    return figures


def _losses(bench: Bench, job: Job, pairs: Pairs, graphs: bool) -> np.ndarray:
    """(validations, 2): the training loss and the validation NLL."""
    folder = bench.folder / f"captured/{job.method}-{graphs}"
    trainer = trainer_of(job.changed(train={"cuda_graphs": graphs}), pairs, pairs[:VALID_ROWS], folder)
    history = trainer.fit(lambda event: None).history
    trainer.checkpoints.clear()
    if bool(trainer.step.graphs) != (graphs and bench.gpu):
        raise RuntimeError(f"The step did not follow train.cuda_graphs={graphs}.")
    return np.array([(record["loss"], record["valid_nll"]) for record in history if "valid_nll" in record])
