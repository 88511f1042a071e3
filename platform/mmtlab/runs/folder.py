"""A run's folder: the one place that knows its file names, and that reads, writes and publishes them."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from pydantic import ValidationError

from mmtlab.errors import InputError
from mmtlab.files import write_json
from mmtlab.job.load import job_text, load_jobs
from mmtlab.job.settings import Job
from mmtlab.runs.identity import readable_settings
from mmtlab.runs.results import Progress, Results, Search, Settings, TrainingLog, Translations
from mmtlab.stored import Stored
from mmtlab.version import __version__
from mmtlab.workspace import Workspace

NAME = re.compile(r"(?P<method>.+)-seed(?P<seed>\d+)-(?P<id>[0-9a-f]{10})")
LIBRARIES = ("torch", "transformers", "diffusers", "open_clip_torch", "tokenizers", "sacrebleu", "ray")
COPIED = ("training.json", "versions.json")  # the model has a copy, so that losing one never costs a training


def _read[Content: Stored](workspace: Workspace, file: Path, kind: type[Content]) -> Content | None:
    """None where the file is missing or damaged."""
    try:
        return kind.model_validate(workspace.read_json(file))
    except ValidationError:
        return None


@dataclass(frozen=True)
class Evaluation:
    """One decoding and scoring of a model. Each has a folder, so another beam or test set overwrites nothing."""

    workspace: Workspace
    path: Path

    @property
    def results_file(self) -> Path:
        return self.path / "results.json"

    def text_file(self, split: str, language: str) -> Path:
        return self.path / f"{split}.{language}"

    def text_files(self) -> list[Path]:
        return [file for file in self.workspace.files(self.path) if file.suffix != ".json"]

    def results(self) -> Results | None:
        return _read(self.workspace, self.results_file, Results)

    def translations(self, split: str) -> Translations | None:
        return _read(self.workspace, self._rows_file(split), Translations)

    def is_whole(self, language: str) -> bool:
        results = self.results()
        if results is None:
            return False
        self.workspace.fetch(self.path)
        for split in results.scores:
            rows, file = self.translations(split), self.text_file(split, language)
            if rows is None or not file.is_file() or file.read_bytes() != _lines(rows.hypotheses).encode():
                return False
        return True

    def write(self, results: Results, translations: Mapping[str, Translations], language: str) -> None:
        for split, rows in translations.items():
            self.workspace.write_text(self.text_file(split, language), _lines(rows.hypotheses))
            self.workspace.write_json(self._rows_file(split), rows.plain(), indent=None)
        self.workspace.write_json(self.results_file, results.plain())

    def _rows_file(self, split: str) -> Path:
        return self.path / ("results.rows.json" if split == "results" else f"{split}.json")


def _versions() -> dict[str, str]:
    versions = {"mmtlab": __version__, "python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def _lines(sentences: list[str]) -> str:
    return "".join(f"{sentence}\n" for sentence in sentences)


@dataclass(frozen=True)
class RunFolder:
    workspace: Workspace
    path: Path

    def __reduce__(self) -> tuple[object, ...]:
        """Each node has a bucket's cache in a place of its own, so the path travels relative to it."""
        return RunFolder.at, (self.workspace, os.path.relpath(self.path, self.workspace.root))

    @staticmethod
    def at(workspace: Workspace, relative: str) -> RunFolder:
        return RunFolder(workspace, workspace.root / relative)

    @staticmethod
    def named(workspace: Workspace, method: str, seed: int, settings_id: str) -> RunFolder:
        return RunFolder.at(workspace, f"runs/{method}-seed{seed}-{settings_id}")

    @staticmethod
    def all_in(workspace: Workspace) -> list[RunFolder]:
        folders = workspace.children(workspace.root / "runs")
        return [RunFolder(workspace, path) for path in folders if NAME.fullmatch(path.name)]

    # Its names

    @property
    def method(self) -> str:
        """The name that it was first trained under."""
        return self._part_of_name("method")

    @property
    def seed(self) -> int:
        return int(self._part_of_name("seed"))

    @property
    def settings_id(self) -> str:
        return self._part_of_name("id")

    @property
    def url(self) -> str:
        return self.workspace.url(self.path)

    def _part_of_name(self, part: str) -> str:
        match = NAME.fullmatch(self.path.name)
        if match is None:
            raise InputError(f"{self.path} is not named as a run is: METHOD-seedN-ID.")
        return match[part]

    def methods(self) -> list[str]:
        """Every name that jobs have given this model."""
        others = self.workspace.read_json(self.path / "names.json") or {"methods": []}
        return [self.method, *others["methods"]]

    @property
    def is_claimed(self) -> bool:
        """Whether a job has asked for this run, and not only a sweep's trial."""
        return self.workspace.read_json(self.path / "names.json") is not None

    def claim(self, method: str) -> None:
        known = self.methods()
        if method not in known or not self.is_claimed:
            others = [name for name in dict.fromkeys([*known, method]) if name != self.method]
            self.workspace.write_json(self.path / "names.json", {"methods": others})

    # Its job

    @property
    def job_file(self) -> Path:
        return self.path / "job.yaml"

    def job(self) -> Job | None:
        try:
            return load_jobs(self.workspace.fetch(self.job_file))[0]
        except InputError:
            return None

    def write_job(self, job: Job) -> None:
        self.workspace.write_text(self.job_file, job_text(job))

    # Its training

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def can_resume(self) -> bool:
        return any(file.name.startswith("update-") for file in self.workspace.files(self.checkpoints))

    def lineage(self) -> str | None:
        """Equal for trainings that differ in their length alone. Only a finished one that can go on has it."""
        return (self.workspace.read_json(self.path / "lineage.json") or {}).get("id")

    def write_lineage(self, lineage_id: str) -> None:
        self.workspace.write_json(self.path / "lineage.json", {"id": lineage_id})

    def progress(self) -> Progress | None:
        return _read(self.workspace, self.path / "progress.json", Progress)

    def write_progress(self, progress: Progress) -> None:
        self.workspace.write_json(self.path / "progress.json", progress.plain(), indent=None)

    def clear_progress(self) -> None:
        self.workspace.remove(self.path / "progress.json")

    def training(self) -> TrainingLog | None:
        files = self.path / "training.json", self.model / "training.json"
        return next(filter(None, (_read(self.workspace, file, TrainingLog) for file in files)), None)

    # Its model

    @property
    def model(self) -> Path:
        return self.path / "model"

    def fetch_model(self) -> Path:
        return self.workspace.fetch(self.model)

    @property
    def trained(self) -> bool:
        """Whether the model is there and whole."""
        card = self.workspace.read_json(self.model / "model.json")
        if card is None or self.training() is None:
            return False
        needed = ["model.safetensors", *([] if card.get("pretrained") else ["source.bpe", "target.bpe"])]
        sections = [section for section in card.values() if isinstance(section, dict)]
        carried = [str(value) for section in sections for value in section.values()]
        needed += [value.partition(":")[0] for value in carried if value.startswith("./")]
        files = self.workspace.files(self.model)
        if not all(any(file.is_relative_to(self.model / name) for file in files) for name in needed):
            return False
        return all(self.workspace.is_whole(file) for file in files if file.name not in COPIED)

    @contextmanager
    def writing_model(self, training: TrainingLog) -> Iterator[Path]:
        """Yield a name to save the model under. What was measured with an earlier model goes when it does."""
        with self.workspace.writing(self.model) as partial:
            yield partial
            records = {"training.json": training.plain(), "versions.json": _versions()}
            for name, content in records.items():
                write_json(partial / name, content, indent=None)
            for stale in (self.path / "results.json", self.path / "evaluations", self.model):
                self.workspace.remove(stale)
            for name, content in records.items():
                self.workspace.write_json(self.path / name, content, indent=None)

    # Its evaluations

    def evaluation(self, evaluation_id: str) -> Evaluation:
        return Evaluation(self.workspace, self.path / "evaluations" / evaluation_id)

    def all_results(self) -> list[Results]:
        """Those of every evaluation: the current one, and then the newest first."""
        current, folders = self.results(), self.workspace.children(self.path / "evaluations")
        found = [results for path in folders if (results := self.evaluation(path.name).results())]
        return sorted(found, key=lambda results: (results == current, results.created), reverse=True)

    def results(self) -> Results | None:
        """The current evaluation's. A sweep's trial has none, unless it won."""
        return _read(self.workspace, self.path / "results.json", Results)

    def make_current(self, job: Job, results: Results) -> None:
        """Let results.json, job.yaml and the way that the model decodes all be this evaluation's."""
        self._set_search(results.search)
        if self.results() != results or not self._has_job(job):
            self.write_job(job)
            self.workspace.write_json(self.path / "results.json", results.plain())

    def restore_records(self, job: Job) -> None:
        """Write again the small files of a trained run that were lost."""
        for name in COPIED:
            is_lost = self.workspace.read_json(self.path / name) is None
            if is_lost and (copy := self.workspace.read_json(self.model / name)):
                self.workspace.write_json(self.path / name, copy, indent=None)
        if not self._has_job(job) and self.job() is None:
            self.write_job(job)

    def _has_job(self, job: Job) -> bool:
        file = self.workspace.fetch(self.job_file)
        return file.is_file() and file.read_bytes() == job_text(job).encode()

    def _set_search(self, search: Search) -> None:
        file = self.model / "model.json"
        card = self.workspace.read_json(file)
        if card and card | search.plain() != card:
            self.workspace.write_json(file, card | search.plain())

    def settings(self) -> Settings:
        """Those that shape the training, as far as the folder tells."""
        if results := self.results():
            return results.settings
        job = self.job()
        return readable_settings(job) if job else {}

    def prompts_file(self, sources_id: str) -> Path:
        """Where a prompter keeps its translations of these sources."""
        return self.path / f"prompts-{sources_id}.json"
