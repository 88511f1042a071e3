"""One training with its data: what the driver plans and a worker carries out."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmtlab.corpus.masking import Masker
from mmtlab.corpus.rows import Corpus
from mmtlab.files import fingerprint, read_json
from mmtlab.job.settings import Job
from mmtlab.vision.store import FeatureStore
from mmtlab.workspace import Workspace

BySplit = dict[str, list[str]]


@dataclass
class Run:
    job: Job
    workspace: Workspace
    corpus: Corpus
    masker: Masker
    settings: dict[str, Any]  # those that shape this training
    settings_id: str  # of those and of the training and validation rows; seeds share it
    evaluation_id: str
    ids: dict[str, str]  # fingerprints: vocabulary, and where used encoder, gate and generator
    controls: dict[str, str] = field(default_factory=dict)  # the settings_id that each matched control has
    code: str | None = None  # a user's fusion file
    prompter: Run | None = None  # the text-only model whose translations are the prompts
    real: BySplit = field(default_factory=dict)  # each row's image key
    drawn: BySplit = field(default_factory=dict)  # filled by `imagine`, but for a folder of images
    prompts: BySplit = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # by key; a drawn image's is relative to the workspace

    @property
    def label(self) -> str:
        return f"{self.job.method}-seed{self.job.seed}"

    @property
    def folder(self) -> Path:
        return self.workspace.root / "runs" / f"{self.label}-{self.settings_id}"

    @property
    def evaluation_folder(self) -> Path:
        return self.folder / "evaluations" / self.evaluation_id

    @property
    def vocabulary_folder(self) -> Path:
        return self.workspace.root / "subwords" / self.ids["vocabulary"]

    @property
    def trained(self) -> bool:
        return bool(self.workspace.files(self.folder / "model/model.json"))

    @property
    def evaluated(self) -> bool:
        return self.trained and bool(self.workspace.files(self.evaluation_folder / "results.json"))

    def read(self, file: Path) -> dict[str, Any]:
        self.workspace.pull(file)
        return read_json(file)

    def store(self, encoder: str, kind: str) -> FeatureStore:
        """`encoder` is "encoder" for the model's features, or "gate"."""
        return FeatureStore(self.workspace, self.ids[encoder], kind)

    @property
    def feature_kind(self) -> str:
        return "pooled" if self.job.vision.pooled else "patches"

    def local_files(self) -> list[str]:
        """A sample of the paths that a worker will open."""
        job, names = self.job, list(self.paths.values())[:1]
        if job.multimodal:
            names += [job.vision.encoder, *map(str, job.vision.features.values())]
        if job.uses_drawn:
            names += [job.imagine.generator, job.imagine.model or "", job.imagine.refiner or "", job.gate.encoder]
        if job.pretrained:
            names += [job.pretrained.encoder, job.pretrained.decoder]
        return [name for name in names if Path(name).is_absolute() and Path(name).exists()]


def text_key(prompt: str) -> str:
    return fingerprint(prompt, length=24)
