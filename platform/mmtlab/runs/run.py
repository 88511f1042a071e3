"""One training with its data: what the driver plans and a worker carries out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mmtlab.corpus.digests import Digests
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.rows import Corpus
from mmtlab.errors import InputError
from mmtlab.files import fingerprint
from mmtlab.job.settings import Job
from mmtlab.model.card import Start, TextPath
from mmtlab.runs.folder import Evaluation, RunFolder
from mmtlab.runs.results import Settings
from mmtlab.vision.kinds import feature_kind
from mmtlab.vision.store import FeatureStore
from mmtlab.workspace import Workspace

PROMPTER = "prompter"  # the method name of the text-only model whose translations are the prompts
BySplit = Mapping[str, list[str]]


@dataclass(frozen=True)
class ImageSet:
    """An image for each row."""

    keys: BySplit  # a file's digest, or for a drawn image its generator and prompt
    paths: Mapping[str, str]  # by key; a drawn image's is relative to the workspace

    def paths_of(self, split: str) -> list[str]:
        return [self.paths[key] for key in self.keys[split]]


@dataclass(frozen=True, eq=False)
class Run:
    job: Job
    folder: RunFolder
    corpus: Corpus
    masker: Masker
    settings: Settings  # those that shape this training, for people to read
    settings_id: str  # of those, the method's code, and the training and validation rows; seeds share it
    evaluation_id: str
    ranking_id: str  # a sweep is named by it
    lineage_id: str | None  # of the same but for the training's length; None where the schedule depends on that
    start: Start | None  # from train.init_from
    text_path: TextPath
    vocabulary_id: str
    encoder_id: str | None  # None without images, or with ready features
    gate_id: str | None
    retriever_id: str | None  # None unless an image-text model retrieves the drawn images
    generator_id: str | None  # None where nothing has to be drawn
    controls: Mapping[str, str]  # the settings_id that each matched control has
    code: str | None  # a user's fusion file
    prompter: Run | None
    real: ImageSet | None
    given_drawn: ImageSet | None  # from imagine.folder
    local_digests: Mapping[str, str]  # of each local model and feature file, when the run was planned

    @property
    def workspace(self) -> Workspace:
        return self.folder.workspace

    @property
    def label(self) -> str:
        return f"{self.job.method}-seed{self.job.seed}"

    @property
    def evaluation(self) -> Evaluation:
        return self.folder.evaluation(self.evaluation_id)

    @property
    def evaluated(self) -> bool:
        return self.evaluation.is_whole(self.job.data.target) and self.folder.trained

    @property
    def vocabulary_folder(self) -> Path:
        return self.workspace.root / "subwords" / self.vocabulary_id

    @property
    def casing_file(self) -> Path:
        return self.workspace.root / "cache/casing" / f"{fingerprint(self.settings['data']['train'])}.json"

    @property
    def features(self) -> FeatureStore:
        assert self.encoder_id
        return FeatureStore(self.workspace, self.encoder_id, feature_kind(self.job.vision))

    def gate_vectors(self, kind: str) -> FeatureStore:
        assert self.gate_id
        return FeatureStore(self.workspace, self.gate_id, kind)

    def retriever_vectors(self, kind: str) -> FeatureStore:
        assert self.retriever_id
        return FeatureStore(self.workspace, self.retriever_id, kind)

    def shorter_checkpoints(self) -> list[Path]:
        """The checkpoint folders of finished runs that this one may go on from."""
        others = RunFolder.all_in(self.workspace) if self.lineage_id else []
        kin = [folder for folder in others if folder.seed == self.job.seed and folder != self.folder]
        return [folder.checkpoints for folder in kin if folder.lineage() == self.lineage_id]

    def local_files(self) -> list[str]:
        """A sample of the paths that a worker will open."""
        images = [next(iter(images.paths.values())) for images in (self.real, self.given_drawn) if images]
        return [*images, *self.local_digests]


def require_unchanged(workspace: Workspace, planned: Mapping[str, str]) -> None:
    """Refuse to store, under the digest of a local model or feature file, what was made from other content."""
    digests = Digests(workspace)
    for path, digest in planned.items():
        if digests.model(path) != digest:
            raise changed_since_planning(path)


def changed_since_planning(path: object) -> InputError:
    return InputError(f"{path} changed while the job was running. Run the command again, to use it as it is now.")


def first_of_each(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[Run]:
    """The first run with each key, in order."""
    first: dict[Hashable, Run] = {}
    for run in runs:
        first.setdefault(key(run), run)
    return list(first.values())


def one_seed_each(runs: Iterable[Run]) -> list[Run]:
    """A run for each distinct set of inputs, which seeds share."""
    return first_of_each(runs, lambda run: (run.settings_id, run.evaluation_id))
