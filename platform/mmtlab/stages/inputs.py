"""A run's vocabulary, rows and features, opened on the worker that uses them."""

import numpy as np
import torch

from mmtlab.corpus.rows import Row
from mmtlab.corpus.subwords import MAX_TOKENS, Vocabulary
from mmtlab.errors import InputError
from mmtlab.files import fingerprint, write_text
from mmtlab.job.settings import Job
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.folder import load_vocabulary
from mmtlab.runs.run import Run
from mmtlab.stages.imagine import drawn_images, prompts_of, text_key
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.kinds import TEXT, gate_kind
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
    data = run.job.data
    return load_vocabulary(run.job.pretrained, data.source, data.target, run.workspace.fetch(run.vocabulary_folder))


def examples_of(
    rows: list[Row], vocabulary: Vocabulary, pictures: Pictures | None, device: torch.device, trains: bool = False
) -> Examples:
    """The rows' token ids on the device. `pictures` has the first rows'. Training leaves over-long pairs out."""
    sources, targets, starts = _encoded(rows, vocabulary)
    kept = np.arange(len(rows))
    if trains:
        kept = kept[
            [max(len(source), len(target)) <= MAX_TOKENS for source, target in zip(sources, targets, strict=True)]
        ]
    if not len(kept):
        raise InputError(f"Every training pair is over the limit of {MAX_TOKENS} subwords.")
    weights = np.array([row.weight for row in rows])[kept]
    return Examples(
        source=Sentences([sources[row] for row in kept], device),
        target=Sentences([targets[row] for row in kept], device),
        pictures=pictures.rows(kept[kept < len(pictures.identity)]) if pictures else None,
        weights=weights if (weights != 1).any() else None,
        starts=starts[kept] if (starts != vocabulary.start).any() else None,
    )


def _encoded(rows: list[Row], vocabulary: Vocabulary) -> tuple[list[list[int]], list[list[int]], np.ndarray]:
    """Each row's source, target and first input to the decoder, by the vocabulary of its direction."""
    sources: list[list[int]] = [[]] * len(rows)
    targets: list[list[int]] = [[]] * len(rows)
    starts = np.empty(len(rows), np.int64)
    for reverse in {row.reverse for row in rows}:
        own = vocabulary.reversed() if reverse else vocabulary
        places = [place for place, row in enumerate(rows) if row.reverse == reverse]
        own_sources = own.encode_source([rows[place].source for place in places])
        own_targets = own.encode_target([rows[place].target for place in places])
        for place, source, target in zip(places, own_sources, own_targets, strict=True):
            sources[place] = source
            targets[place] = target
        starts[places] = own.start
    return sources, targets, starts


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
        real, drawn = (run.gate_vectors(gate_kind(job.gate)).table(some).whole() for some in keys)
        sentences = [text_key(prompt) for prompt in prompts_of(run, split)]
        vectors = GateVectors(real, drawn, run.gate_vectors(TEXT).table(sentences).whole())
    second = tables[1] if len(tables) == 2 else None
    return Pictures(tables[0], _numbered(keys[0]), second, job.gate, vectors, job.fixed_alpha)


def _numbered(keys: list[str]) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
