"""A trial of the real step and the real search, to learn what a training needs before anything costly is made."""

import math
import resource
import sys
from dataclasses import dataclass

import numpy as np
import torch

from mmtlab.job.settings import Job, Train
from mmtlab.model.batch import Examples
from mmtlab.model.network import Network
from mmtlab.model.search import search
from mmtlab.training.lanes import open_lanes
from mmtlab.training.loop import UNSAVED_SNAPSHOTS
from mmtlab.training.step import Step
from mmtlab.training.updates import Updates


@dataclass(frozen=True)
class Footprint:
    parameters: int
    model_bytes: int  # the saved weights
    checkpoint_bytes: int  # the most that checkpoints and snapshots take on disk at once
    peak_bytes: int  # device memory on a GPU, and the process's peak resident memory on CPU


def rehearse(job: Job, network: Network, examples: Examples) -> Footprint:
    """Take one step on the largest micro-batch, and one of the search. It changes the network, and writes nothing."""
    step = Step.of(job, network)
    updates = Updates(job, examples, step)
    largest = updates.of_each_shape()[:1]
    network.train()
    step.prepare(largest)
    with open_lanes(updates.most_lanes) as lanes:
        step.accumulate(largest[0], lanes)
    step.update(1, job.train.lr / job.train.warmup_updates(updates.total))

    rows = np.argsort(examples.source.lengths)[-2:]
    members = [(network.eval(), examples.pictures and examples.pictures.rows(rows))]
    search(members, examples.source.rows(rows), job.evaluate.beam, job.evaluate.length_penalty, max_tokens=2)
    return Footprint(
        parameters=sum(weight.numel() for weight in network.parameters()),
        model_bytes=sum(weight.nbytes for weight in network.weights().values()),
        checkpoint_bytes=_checkpoint_bytes(step, updates, job.train),
        peak_bytes=_peak_bytes(network.device),
    )


def _checkpoint_bytes(step: Step, updates: Updates, settings: Train) -> int:
    """Two checkpoints, since the old one goes only when the new one is whole, and the snapshots of both."""
    validations = math.ceil(updates.total / updates.between_validations)
    snapshots = min(validations, settings.average + 1 + UNSAVED_SNAPSHOTS)  # the last few, the best, the newer ones
    return (2 * len(step.state) + snapshots) * step.weights.nbytes


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
