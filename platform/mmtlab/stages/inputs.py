"""A run's vocabulary and features, opened on the worker that uses them."""

import numpy as np

from mmtlab.corpus.subwords import Vocabulary
from mmtlab.files import fingerprint, write_text
from mmtlab.job.settings import Job
from mmtlab.model.folder import load_vocabulary
from mmtlab.stages.extract import TEXT
from mmtlab.stages.run import Run, text_key
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.table import FeatureTable, ready_features


def job_here(run: Run) -> Job:
    """The job, with a user's fusion file, which travels with the run, written where this node can load it."""
    if run.code is None:
        return run.job
    file = run.workspace.root / "cache/code" / f"{fingerprint(run.code)}.py"
    write_text(file, run.code)
    return run.job.changed(fusion={"module": f"{file}:{run.job.fusion.module.rpartition(':')[2]}"})


def vocabulary_of(run: Run) -> Vocabulary:
    run.workspace.pull(run.vocabulary_folder)
    return load_vocabulary(run.job.pretrained, run.job.data.source, run.vocabulary_folder)


def pictures_of(run: Run, split: str) -> Pictures | None:
    job, rows = run.job, run.corpus.splits[split]
    if not job.multimodal:
        return None
    if job.vision.features:
        features = ready_features(job.vision.features[split], run.corpus.lines[split])
        names = [row.image or str(row.line) for row in rows]
        pictures = Pictures(FeatureTable.of(features, [row.line - 1 for row in rows]), _numbered(names))
    else:
        keys = [images[split] for images, used in ((run.real, job.uses_real), (run.drawn, job.uses_drawn)) if used]
        tables = [run.store("encoder", run.feature_kind).table(some) for some in keys]
        vectors = None
        if job.uses_gate:
            real, drawn = (run.store("gate", job.gate.image_kind).table(some).whole() for some in keys)
            vectors = GateVectors(
                real, drawn, run.store("gate", TEXT).table([text_key(p) for p in run.prompts[split]]).whole()
            )
        second = tables[1] if len(tables) == 2 else None
        pictures = Pictures(tables[0], _numbered(keys[0]), second, job.gate, vectors, job.fixed_alpha)
    # The offset keeps this pairing apart from the probes', whose seeds count from 0.
    return pictures.shuffled(10**6 + job.seed, drawn_too=True) if job.vision.permuted else pictures


def _numbered(keys: list[str]) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
