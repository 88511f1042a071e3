"""mmtlab: multimodal machine translation experiments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmtlab.errors import InputError, RunError

if TYPE_CHECKING:
    from mmtlab.translator import Translator

__version__ = "0.1.0"
__all__ = ["InputError", "RunError", "load", "run"]


def run(
    job: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    workspace: str | Path | None = None,
    until: str = "evaluate",
    inline: bool = False,
) -> dict[str, Any]:
    """Run a job file, or the same settings as a mapping. Returns what `mmtlab run --json` prints."""
    from mmtlab.job.load import load_jobs
    from mmtlab.stages.pipeline import run_jobs
    from mmtlab.workspace import Workspace

    return run_jobs(load_jobs(job, overrides), Workspace.at(workspace), until=until, inline=inline)


def load(
    *models: str | Path, workspace: str | Path | None = None, trust_code: bool = False, device: str | None = None
) -> Translator:
    """Open a model folder for translation. Several folders make an ensemble."""
    from mmtlab.translator import Translator

    return Translator([Path(model).expanduser() for model in models], trust_code=trust_code, device=device)
