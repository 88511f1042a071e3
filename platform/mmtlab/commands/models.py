"""What a user means by MODEL."""

from collections.abc import Sequence
from pathlib import Path


def model_folders(models: Sequence[str | Path], workspace: str | Path | None) -> list[Path]:
    """A folder stands for itself, and needs no workspace. Anything else is a run's name, or its URL in a bucket."""
    folders = []
    for model in map(str, models):
        if (path := Path(model).expanduser()).is_dir():
            folders.append(path)
            continue
        from mmtlab.runs.names import find_models
        from mmtlab.workspace import Workspace

        folders += find_models(Workspace.of_runs([model], workspace), model)
    return folders
