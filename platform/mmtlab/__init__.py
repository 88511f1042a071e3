"""mmtlab: multimodal machine translation experiments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmtlab.errors import InputError, RunError
from mmtlab.upload import copy_of_package, submitted_config
from mmtlab.version import __version__

if TYPE_CHECKING:
    from pandas import DataFrame

    from mmtlab.translator import Translator

__all__ = ["InputError", "RunError", "__version__", "load", "results", "run"]

if submitted_config():  # here, so that every later module and the files beside it come from the copy
    __path__ = [copy_of_package()]


def run(
    job: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    workspace: str | Path | None = None,
    until: str = "evaluate",
    inline: bool = False,
) -> dict[str, Any]:
    """Run a job file, or the same settings as a mapping. Returns what `mmtlab run --json` prints."""
    from mmtlab.commands.run import run_jobs
    from mmtlab.job.load import load_jobs
    from mmtlab.workspace import Workspace

    return run_jobs(load_jobs(job, overrides), Workspace.at(workspace), until=until, inline=inline).plain()


def load(
    *models: str | Path, workspace: str | Path | None = None, trust_code: bool = False, device: str | None = None
) -> Translator:
    """Open a model for translation, by its folder or by its name in the workspace. Several make an ensemble."""
    from mmtlab.commands.models import model_folders
    from mmtlab.translator import Translator

    return Translator(model_folders(models, workspace), trust_code=trust_code, device=device)


def results(workspace: str | Path | None = None) -> DataFrame:
    """The workspace's scores, with a row for each run and split."""
    from mmtlab.commands.results import results_table
    from mmtlab.workspace import Workspace

    return results_table(Workspace.at(workspace))
