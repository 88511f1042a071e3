"""A sweep's trials: choosing the next values, and remembering every trial so that a killed sweep goes on."""

import warnings
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import optuna

from mmtlab.files import read_json, write_json
from mmtlab.job.settings import Sweep
from mmtlab.job.space import Range, Space
from mmtlab.workspace import Workspace

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class Trial:
    number: int
    params: dict[str, Any]
    state: str = "running"  # then complete, pruned or failed
    score: float | None = None  # the final validation score, or a pruned trial's last
    rungs: dict[str, float] = field(default_factory=dict)
    seconds: float = 0  # of training
    dir: str | None = None
    error: str | None = None

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.params.items()]


class Study:
    def __init__(self, space: Space, settings: Sweep, workspace: Workspace, folder: Path) -> None:
        self.space, self.settings, self.workspace, self.file = space, settings, workspace, folder / "sweep.json"
        self.sign = 1 if settings.metric == "bleu" else -1  # sign * score is to be maximised
        workspace.pull(self.file)
        self.trials = [Trial(**trial) for trial in read_json(self.file)["trials"]] if self.file.exists() else []
        self.interrupted = [trial for trial in self.trials if trial.state == "running"]
        self.distributions = {key: _distribution(values) for key, values in space.items()}

    def next(self) -> Trial | None:
        """An interrupted trial, else a new one while the budget and the space last."""
        if self.interrupted:
            return self.interrupted.pop(0)
        if (params := self.propose()) is None:
            return None
        self.trials.append(Trial(len(self.trials), params))
        self.save()
        return self.trials[-1]

    def propose(self) -> dict[str, Any] | None:
        if len(self.trials) >= self.settings.trials:
            return None
        tried = [trial.params for trial in self.trials]
        if self.settings.search != "grid":
            study = self.as_optuna()
            for _ in range(20):
                asked = study.ask(self.distributions).params
                params = {
                    key: v.rounded(asked[key]) if isinstance(v, Range) else asked[key] for key, v in self.space.items()
                }
                if params not in tried:
                    return params
        axes = [values.grid() if isinstance(values, Range) else values for values in self.space.values()]
        points = (dict(zip(self.space, point, strict=True)) for point in product(*axes))
        return next((point for point in points if point not in tried), None)

    def as_optuna(self) -> optuna.Study:
        """The ended trials. Optuna ranks a pruned one by its last rung, below all that completed."""
        seed, states = len(self.trials), optuna.trial.TrialState
        sampler = (
            optuna.samplers.RandomSampler(seed)
            if self.settings.search == "random"
            else optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in self.trials:
            if trial.state in ("complete", "pruned") and trial.score is not None:
                complete = trial.state == "complete"
                study.add_trial(
                    optuna.trial.create_trial(
                        params=trial.params,
                        distributions=self.distributions,
                        state=states.COMPLETE if complete else states.PRUNED,
                        value=self.sign * trial.score if complete else None,
                        intermediate_values={int(rung): self.sign * score for rung, score in trial.rungs.items()},
                    )
                )
        return study

    def ranking(self) -> list[Trial]:
        """Complete trials, then pruned ones by how far they came, then failed ones."""
        return sorted(
            self.trials,
            key=lambda t: (
                t.state != "complete",
                t.state != "pruned",
                -len(t.rungs) * (t.state == "pruned"),
                -self.sign * (t.score or 0),
            ),
        )

    def importance(self) -> dict[str, float]:
        """Each key's importance for a trial's rank, which pruned trials have too."""
        ranked = [trial for trial in self.ranking() if trial.state != "failed"]
        if len(ranked) < 3:
            return {}
        study = optuna.create_study()
        study.add_trials(
            optuna.trial.create_trial(params=t.params, distributions=self.distributions, value=rank)
            for rank, t in enumerate(ranked)
        )
        with warnings.catch_warnings(action="ignore"):
            return {key: float(share) for key, share in optuna.importance.get_param_importances(study).items()}

    def save(self) -> None:
        write_json(self.file, {"metric": self.settings.metric, "trials": [asdict(trial) for trial in self.trials]})
        self.workspace.push(self.file)


def _distribution(values: Range | list[str]) -> optuna.distributions.BaseDistribution:
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(values)
    if values.integer:
        return optuna.distributions.IntDistribution(round(values.low), round(values.high), values.log)
    return optuna.distributions.FloatDistribution(values.low, values.high, values.log)
