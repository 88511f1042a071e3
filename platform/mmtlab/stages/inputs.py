"""A run's vocabulary, rows and features, opened on the worker that uses them."""

import numpy as np
import torch

from mmtlab.corpus.subwords import MAX_TOKENS, Vocabulary
from mmtlab.errors import InputError
from mmtlab.files import fingerprint, write_text
from mmtlab.job.settings import Job
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.folder import load_vocabulary
from mmtlab.runs.run import Run
from mmtlab.stages.extract import TEXT
from mmtlab.stages.imagine import drawn_images, prompts_of, text_key
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.table import FeatureTable, ready_features

PERMUTED_SEEDS = 10**6  # the permuted control's pairings stand apart from the probes', whose seeds count from 0


def job_here(run: Run) -> Job:
    """The job, with a user's fusion file, which travels with the run, written where this node can load it."""
    if run.code is None:
        return run.job
    file = run.workspace.root / "cache/code" / f"{fingerprint(run.code)}.py"
    write_text(file, run.code)
    class_name = run.job.fusion.module.rpartition(":")[2]
    return run.job.changed(fusion={"module": f"{file}:{class_name}"})


def vocabulary_of(run: Run) -> Vocabulary:
    return load_vocabulary(run.job.pretrained, run.job.data.source, run.workspace.fetch(run.vocabulary_folder))


def examples_of(
    run: Run, split: str, vocabulary: Vocabulary, pictures: Pictures | None, device: torch.device
) -> Examples:
    """A split's token ids on the device. Training pairs that are too long are left out."""
    rows = run.corpus.splits[split]
    sources = vocabulary.encode_source([row.source for row in rows])
    targets = vocabulary.encode_target([row.target for row in rows])
    kept = list(range(len(rows)))
    if split == "train":
        kept = [row for row in kept if max(len(sources[row]), len(targets[row])) <= MAX_TOKENS]
    if not kept:
        raise InputError(f"Every training pair is over the limit of {MAX_TOKENS} subwords.")
    return Examples(
        Sentences([sources[row] for row in kept], device),
        Sentences([targets[row] for row in kept], device),
        pictures.rows(kept) if pictures else None,
    )


def pictures_of(run: Run, split: str) -> Pictures | None:
    job = run.job
    if not job.multimodal:
        return None
    pictures = _ready_pictures(run, split) if job.vision.features else _stored_pictures(run, split)
    return pictures.shuffled(PERMUTED_SEEDS + job.seed, drawn_too=True) if job.vision.permuted else pictures


def _ready_pictures(run: Run, split: str) -> Pictures:
    rows = run.corpus.splits[split]
    features = ready_features(run.job.vision.features[split], run.corpus.lines[split])
    names = [row.image or str(row.line) for row in rows]
    return Pictures(FeatureTable.of(features, [row.line - 1 for row in rows]), _numbered(names))


def _stored_pictures(run: Run, split: str) -> Pictures:
    job = run.job
    image_sets = [run.real if job.uses_real else None, drawn_images(run)]
    keys = [images.keys[split] for images in image_sets if images]  # the real ones first
    tables = [run.features.table(some) for some in keys]
    vectors = None
    if job.uses_gate:
        real, drawn = (run.gate_vectors(job.gate.image_kind).table(some).whole() for some in keys)
        sentences = [text_key(prompt) for prompt in prompts_of(run, split)]
        vectors = GateVectors(real, drawn, run.gate_vectors(TEXT).table(sentences).whole())
    second = tables[1] if len(tables) == 2 else None
    return Pictures(tables[0], _numbered(keys[0]), second, job.gate, vectors, job.fixed_alpha)


def _numbered(keys: list[str]) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
