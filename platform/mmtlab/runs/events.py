"""What a worker tells the driver while it works on a run, beside the training loop's `Trained`."""

from dataclasses import dataclass

from mmtlab.evaluation.distribution import Distribution


@dataclass(frozen=True)
class Translated:
    sentences: int  # since the last event
    total: int


@dataclass(frozen=True)
class Rung:
    """A point at which a sweep compares its trials."""

    number: int
    share: float  # of the updates


@dataclass(frozen=True)
class ReachedRung:
    number: int
    score: float


@dataclass(frozen=True)
class Decoded:
    """All that a model wrote for one split."""

    hypotheses: list[str]
    probes: dict[str, list[list[str]]]  # probe -> permutation -> row
    sources_cut: int
    contrastive: float | None  # CoMMuTE's accuracy
    probes_contrastive: dict[str, list[float]]  # probe -> permutation
    diagnostics: dict[str, Distribution]
    attention: list[list[float]] | None
