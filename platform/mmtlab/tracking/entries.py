"""What MLflow should show of a folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mmtlab.files import fingerprint
from mmtlab.runs.folder import Evaluation, RunFolder
from mmtlab.training.results import Record

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


@dataclass(frozen=True)
class Entry:
    """One MLflow run. Its parameters and metrics may be nested, and metrics that are not numbers are passed over."""

    folder: Path
    name: str
    status: Status
    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, Any] = field(default_factory=dict)
    history: Sequence[Record] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[Path] = ()
    parent: Path | None = None  # the folder of the parent run

    @property
    def version(self) -> str:
        return fingerprint(self.status, self.tags, len(self.history), self.metrics, [file.name for file in self.files])


def run_entry(folder: RunFolder, evaluation: Evaluation | None = None) -> Entry:
    """A run, with its current evaluation unless another is named."""
    progress, training = folder.progress(), folder.training()
    results = evaluation.results() if evaluation else folder.results()
    status: Status = "FINISHED"
    if progress or not training:
        status = "FAILED" if progress and progress.state == "failed" else "RUNNING"
    metrics: dict[str, Any] = {"training": training.summary.plain()} if training else {}
    files = []
    if results:
        plain, evaluation = results.plain(), folder.evaluation(results.evaluation)
        metrics |= {**plain["scores"], "probes": plain["probes"], "diagnostics": plain["diagnostics"]}
        files = [folder.job_file, evaluation.results_file, *evaluation.text_files()]
    params = {"method": folder.method, "seed": folder.seed, **folder.settings()}
    # MLflow never changes a parameter, and a model may be evaluated again with another beam.
    tags = {"evaluate": params.pop("evaluate", {})}
    history = training.history if training else progress.history if progress else []
    return Entry(folder.path, f"{folder.method}-seed{folder.seed}", status, params, tags, history, metrics, files)
