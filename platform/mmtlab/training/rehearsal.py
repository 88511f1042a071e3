"""A trial of the real step and the real search, to learn what a training needs before anything costly is made."""

import math
import resource
import sys
from dataclasses import dataclass

import numpy as np
import torch

from mmtlab.job.settings import Job, Train
from mmtlab.lanes import open_lanes
from mmtlab.model.batch import Examples
from mmtlab.model.network import Network
from mmtlab.model.search import search
from mmtlab.training.loop import UNSAVED_SNAPSHOTS, keeps_snapshots
from mmtlab.training.step import Step
from mmtlab.training.updates import Updates


@dataclass(frozen=True)
class Footprint:
    parameters: int
    model_bytes: int  # the saved weights
    checkpoint_bytes: int  # the most that checkpoints and snapshots take on disk at once
    kept_bytes: int  # what stays of them, for a longer training to go on from
    peak_bytes: int  # device memory on a GPU, and the process's peak resident memory on CPU


def rehearse(job: Job, network: Network, examples: Examples) -> Footprint:
    """Take one step on the largest micro-batch, and one of the search. It changes the network, and writes nothing."""
    step = Step.of(job, network)
    updates = Updates(job, examples, step)
    largest = updates.largest()
    network.train()
    step.prepare(largest)
    with open_lanes(updates.most_lanes) as lanes:
        for update in largest:
            step.accumulate(update, lanes)
    step.update(1, job.train.lr / job.train.warmup_updates(updates.total))

    rows = np.argsort(examples.source.lengths[: examples.with_images or None])[-2:]
    members = [(network.eval(), examples.pictures and examples.pictures.rows(rows))]
    source, settings = examples.source.rows(rows), job.evaluate
    search(members, source, settings.beam, settings.length_penalty, max_tokens=2, guidance=settings.guidance)
    return Footprint(
        parameters=sum(weight.numel() for weight in network.parameters()),
        model_bytes=sum(weight.nbytes for weight in network.weights().values()),
        checkpoint_bytes=_checkpoint_bytes(step, updates, job.train),
        kept_bytes=_kept_bytes(step, job.train),
        peak_bytes=_peak_bytes(network.device),
    )


def _checkpoint_bytes(step: Step, updates: Updates, settings: Train) -> int:
    """Two checkpoints, since the old one goes only when the new one is whole, and the snapshots of both."""
    validations = math.ceil(updates.total / updates.between_validations)
    snapshots = min(validations, settings.average + 1 + UNSAVED_SNAPSHOTS)  # the last few, the best, the newer ones
    return (2 * len(step.state) + snapshots) * step.weights.nbytes


def _kept_bytes(step: Step, settings: Train) -> int:
    snapshots = 1 + settings.average * keeps_snapshots(step, settings.average)
    return (len(step.state) + snapshots) * step.weights.nbytes if settings.can_go_on else 0


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
