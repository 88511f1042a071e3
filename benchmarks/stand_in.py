"""mmtlab's real trainer on random features, with no image or feature file behind them."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import torch

from bench import Pairs
from features import DISTINCT, random_features
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.subwords import Subwords
from mmtlab.job.load import load_jobs
from mmtlab.job.settings import Job, Vision
from mmtlab.model.batch import Examples, Sentences, default_device
from mmtlab.model.card import Card
from mmtlab.model.folder import build_network
from mmtlab.runs.resolve import resolved
from mmtlab.training.loop import Trainer
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.table import FeatureTable
from mmtlab.workspace import Workspace

UNREAD_DATA = {"corpus": "multi30k", "root": ".", "source": "en", "target": "de"}


def preset_jobs(presets: list[str], *overrides: str) -> list[Job]:
    return [resolved(job) for job in load_jobs({"method": presets, "data": UNREAD_DATA}, overrides)]


def trainer_of(job: Job, train: Pairs, valid: Pairs, folder: Path, gpu_share: float = 1.0) -> Trainer:
    """The same job and rows always start from the same weights."""
    subwords = _subwords(tuple(train), job.subwords.merges, job.subwords.joint)
    training_rows = _examples(job, subwords, train)
    validation_rows = _examples(job, subwords, valid)
    pictures = training_rows.pictures
    card = Card.of(job, Masker(), pictures.real.width if pictures else None, text_path=None)
    torch.manual_seed(job.seed)
    network = build_network(card, subwords).to(default_device())
    folder.mkdir(parents=True)
    workspace = Workspace.at(folder)
    return Trainer(job, network, training_rows, validation_rows, workspace, workspace.root / "checkpoints", gpu_share)


@cache
def _subwords(pairs: tuple[tuple[str, str], ...], merges: int, joint: bool) -> Subwords:
    return Subwords.learn([source for source, _ in pairs], [target for _, target in pairs], merges, joint)


def _examples(job: Job, subwords: Subwords, pairs: Pairs) -> Examples:
    device = default_device()
    sources = Sentences(subwords.encode_source([source for source, _ in pairs]), device)
    targets = Sentences(subwords.encode_target([target for _, target in pairs]), device)
    if not job.multimodal:
        return Examples(sources, targets, None)
    real = _features(job.vision, len(pairs), seed=0)
    drawn = _features(job.vision, len(pairs), seed=1) if job.uses_real and job.uses_drawn else None
    return Examples(sources, targets, Pictures(real, np.arange(len(pairs)), drawn, fixed_alpha=job.fixed_alpha))


def _features(vision: Vision, rows: int, seed: int) -> FeatureTable:
    """Each row has a place of its own, so a GPU must hold them all. On the host, all shards are one tensor."""
    shard = random_features(vision, min(rows, DISTINCT), seed)
    return FeatureTable([shard] * math.ceil(rows / DISTINCT), [divmod(row, DISTINCT) for row in range(rows)])
