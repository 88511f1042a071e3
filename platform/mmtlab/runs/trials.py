"""A sweep's trials as its sweep.json has them."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from mmtlab.stored import Stored
from mmtlab.workspace import Workspace

State = Literal["running", "complete", "pruned", "failed"]


class Trial(Stored):
    number: int
    params: dict[str, Any]
    state: State
    score: float | None  # the final validation score, or a pruned trial's last
    rungs: dict[str, float]
    seconds: float  # of training
    dir: str | None  # its run's folder, relative to the workspace
    error: str | None
    retry: bool = False  # the machine failed it, so the next command tries it again
    made_folder: bool = True  # no job had its run before; version 0.1 did not say

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.params.items()]


class Summary(Stored):
    """sweep.json"""

    metric: str
    trials: list[Trial]

    def ranking(self) -> list[Trial]:
        """Complete trials, then pruned ones by how far they came, then the rest."""

        def rank(trial: Trial) -> tuple[float, ...]:
            loss = (trial.score or 0) * (-1 if self.metric == "bleu" else 1)
            if trial.state == "complete":
                return 0, 0, loss
            return (1, -len(trial.rungs), loss) if trial.state == "pruned" else (2, 0, 0)

        return sorted(self.trials, key=rank)


def summary_file(folder: Path) -> Path:
    return folder / "sweep.json"


def read_summary(workspace: Workspace, folder: Path) -> Summary | None:
    try:
        return Summary.model_validate(workspace.read_json(summary_file(folder)))
    except ValidationError:
        return None
