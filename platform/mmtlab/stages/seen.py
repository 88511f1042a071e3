"""Which rows of a split have a sentence or an image that training also had, so that a model may recite them."""

import hashlib
from collections.abc import Hashable

from mmtlab.corpus.rows import Corpus, Row
from mmtlab.runs.run import Run

GLIMPSE = 64  # numbers at the start of a row's features


def sentences_seen(corpus: Corpus, split: str) -> list[bool]:
    """A mask makes unlike sentences alike, so a masked source counts only with its hidden words or its target."""

    def keys(row: Row) -> set[Hashable]:
        source = row.source.casefold()
        return {(source, row.hidden), *((source, reference.casefold()) for reference in row.references)}

    known = {key for row in corpus.training_like(split) for key in keys(row)}
    return [bool(keys(row) & known) for row in corpus.splits[split]]


def images_seen(run: Run, split: str) -> list[bool] | None:
    """By content, whatever the files are named. Drawn images follow from the source, so they never count."""
    if not run.job.uses_real:
        return None
    if run.job.vision.features:
        return _features_seen(run, split)
    assert run.real
    known = set(run.real.keys["train"])
    return [key in known for key in run.real.keys[split]]


def _features_seen(run: Run, split: str) -> list[bool]:
    """Feature files are large, so only rows that start alike are read whole."""
    from mmtlab.vision.table import ready_features

    features = {
        name: ready_features(run.job.vision.features[name], run.corpus.lines[name]) for name in ("train", split)
    }

    def glimpse(name: str, row: Row) -> bytes:
        return features[name][row.line - 1, 0, :GLIMPSE].detach().half().numpy().tobytes()

    def digest(name: str, row: Row) -> bytes:
        return hashlib.sha256(features[name][row.line - 1].detach().half().numpy().tobytes()).digest()

    rows = run.corpus.splits[split]
    starts = {glimpse(split, row) for row in rows}
    known = {digest("train", row) for row in run.corpus.splits["train"] if glimpse("train", row) in starts}
    return [bool(known) and digest(split, row) in known for row in rows]
