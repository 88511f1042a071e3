"""What a run records, as it is stored."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, Literal

from mmtlab.evaluation.distribution import Distribution
from mmtlab.stored import Stored
from mmtlab.training.results import Record

Settings = dict[str, Any]  # sections of a job, as plain data


class Training(Stored):
    """training.json, but for its history."""

    resumed_from: int
    updates: int
    seconds: float
    target_tokens: int
    valid_nll: float
    averaged_updates: list[int]
    parameters: int
    rows: int
    hardware: str
    alpha: Distribution | None = None


class TrainingLog(Training):
    """training.json"""

    history: list[Record]

    @property
    def summary(self) -> Training:
        return Training.model_validate(self.plain())


class Progress(Stored):
    """progress.json: how far a run has come, until it ends well."""

    state: Literal["running", "failed"] = "running"
    update: int = 0
    total: int = 0
    history: list[Record] = []
    error: str | None = None


class Rehearsal(Stored):
    """What one step of a run took."""

    device: str
    parameters: int
    peak_bytes: int
    model_bytes: int
    checkpoint_bytes: int
    kept_bytes: int
    feature_shapes: dict[str, dict[str, tuple[int, ...]]]  # encoder id -> kind of output -> one image's shape


class Scores(Stored):
    """One split's scores, each on a scale of 100."""

    bleu: float
    chrf: float | None = None
    ter: float | None = None
    meteor_nltk: float | None = None
    meteor_15: float | None = None
    comet: float | None = None
    word_accuracy: float | None = None
    contrastive_accuracy: float | None = None
    signature: str  # BLEU's
    signatures: dict[str, str]
    rows: int
    of_rows: int  # in the split's files, before any were left out
    sources_cut: int

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value for name, value in self if isinstance(value, float)}


class Mean(Stored):
    """A score over seeds."""

    mean: float
    std: float | None

    @staticmethod
    def of(values: Sequence[float]) -> "Mean":
        return Mean(mean=fmean(values), std=stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.std is None else f" ± {self.std:.2f}")


class Search(Stored):
    beam: int
    length_penalty: float
    guidance: float = 1.0  # idle in a text-only model, which records it so as to match its method

    def in_words(self) -> str:
        guided = "" if self.guidance == 1 else f", under guidance {self.guidance:g}"
        return f"beam {self.beam} and length penalty {self.length_penalty:g}{guided}"


class Scoring(Stored):
    """The arguments of the `Scorer`."""

    language: str
    tokenized: bool
    tokenizer: str | None = None


class Results(Stored):
    """results.json: one evaluation of one model."""

    method: str
    seed: int
    scores: dict[str, Scores]  # by split
    probes: dict[str, dict[str, dict[str, float]]]  # split -> probe -> metric
    notes: list[str]
    training: Training
    diagnostics: dict[str, dict[str, Distribution]]  # split -> name
    settings: Settings
    settings_id: str
    controls: dict[str, str]  # the settings_id that each matched control has
    search: Search
    scorer: Scoring
    protocol: str | None  # the corpus and languages, if the scores are comparable with published ones
    evaluation: str
    created: float = 0  # seconds since 1970


class Translations(Stored):
    """SPLIT.json: a split's rows with all that the model wrote for them."""

    ids: list[int]
    sources: list[str]
    references: list[str]
    hypotheses: list[str]
    probes: dict[str, list[list[str]]]  # probe -> permutation -> row
    attention: list[list[float]] | None = None  # each row's weights over a square grid
    real_images: list[str] | None = None
    drawn_images: list[str] | None = None
    more_references: list[list[str]] | None = None  # each row's further ones
    sentence_seen: list[bool] | None = None  # whether training had the row's sentence; version 0.1 did not record it
    image_seen: list[bool] | None = None  # or its image, if the model reads real images
    expected_words: list[list[list[str]]] | None = None  # row -> masked or chosen word -> its right translations

    @property
    def all_references(self) -> list[tuple[str, ...]]:
        more = self.more_references or [[] for _ in self.references]
        return [(first, *rest) for first, rest in zip(self.references, more, strict=True)]

    @property
    def seen(self) -> list[bool] | None:
        """For each row, whether training had its sentence or its image."""
        if self.sentence_seen is None or self.image_seen is None:
            return self.sentence_seen
        return [sentence or image for sentence, image in zip(self.sentence_seen, self.image_seen, strict=True)]
