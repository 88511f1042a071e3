"""Multimodal training on features of the real shapes, beside the loop that a researcher would write."""

import math
from itertools import chain, count, islice
from pathlib import Path

import numpy as np

import plain_training
from bench import Bench, Figures, tokens_per_second, training_of
from features import random_features
from inputs import VALID_ROWS, noise, write_table_job
from mmtlab.corpus.subwords import Subwords
from mmtlab.job.load import load_jobs
from mmtlab.runs.plan import Planner
from mmtlab.runs.run import Run
from mmtlab.stages.extract import extractions
from mmtlab.training.batching import BatchPlan
from mmtlab.workspace import Workspace

METHODS = ["selective", "easy2hard", "imco"]


def methods(bench: Bench) -> Figures:
    """Target tokens a second on Multi30k's first rows. Both sides take the same micro-batches."""
    job = _write_job(bench)
    workspace = Workspace.at(bench.folder / "methods/workspace")
    runs = Planner(workspace).plan(load_jobs(job, bench.overrides))
    for run in runs:
        _store_features(run)
    trained = bench.run(job, *bench.overrides, "--until", "train", workspace="methods/workspace", inline=True).job.runs
    orders = [_write_order(run, job.parent) for run in runs]
    plain = bench.python(plain_training.__file__, *orders).json
    figures = {}
    for ours, outcome in zip(trained, plain, strict=True):
        theirs = plain_training.Outcome(*outcome)
        if (theirs.tokens, theirs.parameters) != (training_of(ours).target_tokens, ours.parameters):
            raise RuntimeError(f"The plain loop did other work than {ours.method}: {theirs}")
        speed = tokens_per_second(ours)
        plain_speed = theirs.tokens / theirs.seconds
        figures[f"{ours.method}_tokens_per_second"] = speed
        figures[f"{ours.method}_plain_tokens_per_second"] = plain_speed
        figures[f"{ours.method}_ratio"] = speed / plain_speed
    return figures


def _write_job(bench: Bench) -> Path:
    """Its images only name the features: none is encoded."""
    pairs = bench.pairs("train")[: bench.count or 7000]
    folder = bench.folder / "methods"
    real = _write_images(folder / "real", len(pairs), first_seed=0)
    _write_images(folder / "drawn/train", len(pairs), first_seed=len(pairs))
    _write_images(folder / "drawn/valid", min(len(pairs), VALID_ROWS), first_seed=len(pairs))
    updates = bench.updates or (300 if bench.gpu else 20)
    imco_updates = math.ceil(updates / (10 if bench.gpu else 20))  # each is far more work
    imco = {
        "imagine": {"generator": "folder", "folder": str(folder / "drawn")},
        "gate": "fixed",
        "train": {"max_updates": imco_updates},
    }
    # On so few rows an epoch is a few updates, and a validation after each would not be a real training's share.
    train = {"max_updates": updates, "validate_every": 60, "patience": None}
    return write_table_job(folder, pairs, real, method=METHODS, train=train, variants={"imco": imco})


def _write_images(folder: Path, rows: int, first_seed: int) -> list[Path]:
    folder.mkdir(parents=True)
    files = [folder / f"{line}.png" for line in range(1, rows + 1)]
    for seed, file in enumerate(files, first_seed):
        noise(seed, (4, 4)).save(file)
    return files


def _store_features(run: Run) -> None:
    for extraction in extractions([run]):
        for seed, shard in enumerate(extraction.missing()):
            run.features.put(shard.keys, random_features(run.job.vision, len(shard.keys), seed))


def _write_order(run: Run, folder: Path) -> Path:
    """The token ids and micro-batches that mmtlab has trained on."""
    subwords = Subwords.load(run.folder.model)
    rows = run.corpus.splits["train"]
    sources = subwords.encode_source([row.source for row in rows])
    targets = subwords.encode_target([row.target for row in rows])
    source_lengths = np.array([len(ids) for ids in sources])
    target_lengths = np.array([len(ids) for ids in targets])
    plan = BatchPlan(source_lengths, target_lengths, run.job.train, run.job.seed)
    updates = islice(chain.from_iterable(map(plan.epoch, count())), run.job.train.max_updates)
    order = plain_training.Order(
        job=run.job,
        vocabulary_sizes=subwords.sizes,
        sources=sources,
        targets=targets,
        updates=[[micro.rows.tolist() for micro in update] for update in updates],
    )
    file = folder / f"{run.job.method}.json"
    file.write_text(order.model_dump_json(), encoding="utf-8")
    return file
