"""A sweep's study. Optuna chooses the values, prunes, and keeps the journal from which a killed sweep goes on."""

import json
import shutil
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from mmtlab.job.settings import Sweep
from mmtlab.job.space import Range, Space
from mmtlab.runs.events import Rung
from mmtlab.runs.trials import State, Summary, Trial, read_summary, summary_file
from mmtlab.workspace import Workspace

optuna.logging.set_verbosity(optuna.logging.ERROR)

NAME = "sweep"
REDUCTION = 3  # one trial in this many passes a rung
DRAWS = 20  # the sampler's chances to propose a new point, before the grid is searched for one
STATES: dict[TrialState, State] = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


def rungs_after(warmup_share: float) -> list[Rung]:
    """The points at which trials are compared. None lies in the warm-up."""
    first = max(warmup_share, REDUCTION**-2)
    rungs = [Rung(REDUCTION**level, first * REDUCTION**level) for level in range(2)]
    return [rung for rung in rungs if rung.share <= 0.76]


class Study:
    """Its owner holds the sweep's lock. Trials go by our numbers, which pass over points that were proposed again."""

    def __init__(self, space: Space, settings: Sweep, workspace: Workspace, folder: Path) -> None:
        self.space = space
        self.settings = settings
        self.workspace = workspace
        self.folder = folder
        self.distributions = {key: _distribution(values) for key, values in space.items()}
        self.journal = workspace.fetch(folder / "optuna.log")
        summary = read_summary(workspace, folder)
        folder.mkdir(parents=True, exist_ok=True)
        if not _is_whole(self.journal):
            self.journal.unlink(missing_ok=True)
        self._open()
        if summary and len(self.trials) < len(summary.trials):  # the journal was lost, or version 0.1 kept none
            self.journal.unlink()
            self._open()
            for trial in summary.trials:
                self._replay(trial)
        self.unfinished = [trial.number for trial in self.trials if trial.state == "running" or trial.retry]

    def _open(self) -> None:
        # Optuna's own lock file would outlive a killed command.
        lock: Any = self.workspace.lock(f"journal-{self.folder.name}")
        self.storage = JournalStorage(JournalFileBackend(str(self.journal), lock))
        self.study = optuna.create_study(
            storage=self.storage,
            study_name=NAME,
            direction="maximize" if self.settings.metric == "bleu" else "minimize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION),
            load_if_exists=True,
        )
        seed = len(self.study.trials)  # a resumed sweep must not draw its first points again
        if self.settings.search == "optuna":
            self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
        else:
            self.study.sampler = optuna.samplers.RandomSampler(seed)

    @property
    def trials(self) -> list[Trial]:
        return [_described(number, frozen) for number, frozen in enumerate(self._frozen())]

    @property
    def summary(self) -> Summary:
        return Summary(metric=self.settings.metric, trials=self.trials)

    @property
    def has_work(self) -> bool:
        is_finite = self.settings.search == "grid" or not any(isinstance(v, Range) for v in self.space.values())
        has_points = not is_finite or next(self._untried_points(), None) is not None
        return bool(self.unfinished) or (len(self.trials) < self.settings.trials and has_points)

    def next(self) -> Trial | None:
        """A trial that an earlier command left unfinished, else a new one while the budget and the space last."""
        if self.unfinished:
            return self.note(self.unfinished.pop(0), retry=False, error=None)
        if not self.has_work:
            return None
        tried = [trial.params for trial in self.trials]
        for _ in range(0 if self.settings.search == "grid" else DRAWS):
            asked = self.study.ask(self.distributions)
            if (params := self._rounded(asked.params)) not in tried:
                return self._begin(asked, params)
            self.study.tell(asked, state=TrialState.FAIL)
        point = next(self._untried_points(), None)
        return None if point is None else self._begin(self._ask_for(point), point)

    def note(self, number: int, **values: object) -> Trial:
        """Keep some of `Trial`'s fields."""
        live = self._live(number)
        for key, value in values.items():
            live.set_user_attr(key, value)
        self.save()
        return self.trials[number]

    def passes(self, number: int, rung: int, score: float) -> bool:
        """Record a trial's score at a rung, and prune it unless it is among the best there."""
        live = self._live(number)
        with warnings.catch_warnings(action="ignore"):  # a worker that resumes may reach a rung again
            live.report(score, rung)
        if pruned := live.should_prune():
            self.study.tell(live, state=TrialState.PRUNED)
        self.save()
        return not pruned

    def complete(self, number: int, score: float, seconds: float) -> None:
        live = self._live(number)
        live.set_user_attr("seconds", seconds)
        self.study.tell(live, score)
        self.save()

    def fail(self, number: int, error: str, retry: bool) -> None:
        self.note(number, error=error, retry=retry)
        if not retry:  # otherwise Optuna keeps it as running, to be taken up again
            self.study.tell(self._live(number), state=TrialState.FAIL)
            self.save()

    def importance(self) -> dict[str, float]:
        """Each key's importance for a trial's rank, which pruned trials have too."""
        ranked = [trial for trial in self.summary.ranking() if trial.state in ("complete", "pruned")]
        if len(ranked) < 3:
            return {}
        by_rank = optuna.create_study()
        for rank, trial in enumerate(ranked):
            by_rank.add_trial(
                optuna.trial.create_trial(params=trial.params, distributions=self.distributions, value=rank)
            )
        with warnings.catch_warnings(action="ignore"):
            return {key: float(share) for key, share in optuna.importance.get_param_importances(by_rank).items()}

    def save(self) -> None:
        if self.workspace.remote:
            with self.workspace.writing(self.journal) as partial:
                shutil.copyfile(self.journal, partial)
        self.workspace.write_json(summary_file(self.folder), self.summary.plain())

    def _frozen(self) -> list[FrozenTrial]:
        return [frozen for frozen in self.study.get_trials(deepcopy=False) if "params" in frozen.user_attrs]

    def _live(self, number: int) -> optuna.Trial:
        study_id = self.storage.get_study_id_from_name(NAME)
        trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, self._frozen()[number].number)
        return optuna.Trial(self.study, trial_id)

    def _begin(self, asked: optuna.Trial, params: dict[str, Any]) -> Trial:
        asked.set_user_attr("params", params)
        self.save()
        return self.trials[-1]

    def _ask_for(self, params: dict[str, Any]) -> optuna.Trial:
        self.study.enqueue_trial(params)
        return self.study.ask(self.distributions)

    def _rounded(self, params: dict[str, Any]) -> dict[str, Any]:
        return {
            key: values.rounded(params[key]) if isinstance(values, Range) else params[key]
            for key, values in self.space.items()
        }

    def _untried_points(self) -> Iterator[dict[str, Any]]:
        tried = [trial.params for trial in self.trials]
        axes = [values.grid() if isinstance(values, Range) else values for values in self.space.values()]
        points = (dict(zip(self.space, point, strict=True)) for point in product(*axes))
        return (point for point in points if point not in tried)

    def _replay(self, trial: Trial) -> None:
        live = self._ask_for(trial.params)
        for key in ("params", "seconds", "dir", "error", "retry", "made_folder"):
            live.set_user_attr(key, getattr(trial, key))
        for rung, score in trial.rungs.items():
            live.report(score, int(rung))
            live.should_prune()  # this enters it among the rung's rivals
        if trial.state != "running" and not trial.retry:
            state = next(state for state, name in STATES.items() if name == trial.state)
            self.study.tell(live, trial.score if trial.state == "complete" else None, state)


def _described(number: int, frozen: FrozenTrial) -> Trial:
    notes = {"seconds": 0, "dir": None, "error": None, "made_folder": False, **frozen.user_attrs}
    return Trial(
        number=number,
        state="failed" if notes.get("retry") else STATES[frozen.state],
        score=frozen.value,
        rungs={str(rung): score for rung, score in frozen.intermediate_values.items()},
        **notes,
    )


def _is_whole(journal: Path) -> bool:
    try:
        content = journal.read_bytes()
        return content.endswith(b"\n") and all(map(json.loads, content.splitlines()))
    except (FileNotFoundError, ValueError):
        return False


def _distribution(values: Range | list[str]) -> optuna.distributions.BaseDistribution:
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(values)
    if values.integer:
        return optuna.distributions.IntDistribution(round(values.low), round(values.high), values.log)
    return optuna.distributions.FloatDistribution(values.low, values.high, values.log)
