"""Ray Tune around a sweep: it places the trials, and stops those that the study prunes."""

import contextlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from mmtlab.engines.ray_engine import RayEngine
from mmtlab.engines.ray_train import run_group
from mmtlab.engines.resources import Slot
from mmtlab.engines.worker import Worker, attempt
from mmtlab.errors import ResourceError, redact
from mmtlab.runs.events import ReachedRung
from mmtlab.training.results import Trained
from mmtlab.workspace import Workspace

MAX_FAILURES = 3  # of a trial's worker or node
RECORDS_A_REPORT = 10
Work = Callable[[Worker], Any]


class Trials(Protocol):
    """The driver's side of a sweep. Trials go by their numbers."""

    @property
    def finished(self) -> bool:
        """Whether every trial has begun."""

    def begin(self) -> tuple[int, Work] | None:
        """A trial that can start now, if there is one."""

    def observe(self, number: int, event: object) -> bool:
        """Take in an event, and tell whether the trial goes on."""

    def end(self, number: int, outcome: Any) -> None: ...


@dataclass(frozen=True)
class Ended:
    outcome: Any


@dataclass
class _Driver:
    """Tune pickles its searcher and scheduler, but they are never restored: the study saves itself."""

    trials: Trials
    active: dict[str, int] = field(default_factory=dict)  # Tune's trial id -> our number

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Searcher(tune.search.Searcher):
    def __init__(self, driver: _Driver, at_once: int) -> None:
        super().__init__()
        self.driver = driver
        self.at_once = at_once

    def suggest(self, trial_id: str) -> Any:
        trials, active = self.driver.trials, self.driver.active
        if len(active) >= self.at_once:  # a later choice knows more results
            return None
        if not (begun := trials.begin()):
            return self.FINISHED if trials.finished else None
        active[trial_id], work = begun
        return {"work": ray.put(work)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Scheduler` has told the study."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self.driver = driver

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        trials, active = self.driver.trials, self.driver.active
        if trial.trial_id not in active:
            return self.CONTINUE
        for event in pickle.loads(result["events"]):
            if isinstance(event, Ended):
                trials.end(active.pop(trial.trial_id), event.outcome)
            elif not trials.observe(active[trial.trial_id], event):
                del active[trial.trial_id]
                return self.STOP
        return self.CONTINUE


class _Crashes(tune.Callback):
    """Tune calls this once a trial's worker has died more often than it retries."""

    def __init__(self, driver: _Driver) -> None:
        self.driver = driver

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        if (number := self.driver.active.pop(trial.trial_id, None)) is not None:
            self.driver.trials.end(number, ResourceError(redact(trial.get_error())[-1000:]))


def run_trials(trials: Trials, slot: Slot, engine: RayEngine) -> None:
    # A many-worker trial holds nothing itself: Ray Train asks for its workers, and `at_once` leaves them room.
    resources = {"CPU": slot.cpus, "GPU": slot.gpus} if slot.workers == 1 else {"CPU": 0, "memory": 1}
    driver = _Driver(trials)
    fixed = slot, engine.workspace, engine.storage(), engine.local
    tuner = tune.Tuner(
        tune.with_resources(lambda config: _trial(ray.get(config["work"]), *fixed), resources),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(driver, slot.at_once),
            scheduler=_Scheduler(driver),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            **engine.storage(),
            verbose=0,
            callbacks=[_Crashes(driver)],
            failure_config=tune.FailureConfig(max_failures=MAX_FAILURES),
        ),
    )
    with contextlib.redirect_stdout(io.StringIO()):  # Tune's banner, which no verbosity turns off
        tuner.fit()
    if driver.active or not trials.finished:
        raise KeyboardInterrupt  # Tune returns quietly when it is stopped


def _trial(work: Work, slot: Slot, workspace: Workspace, storage: dict[str, Any], embedded: bool) -> None:
    """When a trial is pruned, `tune.report` raises SystemExit inside it."""
    unsent: list[object] = []

    def emit(event: object) -> None:
        if isinstance(event, ReachedRung | Ended) or (isinstance(event, Trained) and event.records):
            unsent.append(event)
        if isinstance(event, ReachedRung | Ended) or len(unsent) >= RECORDS_A_REPORT:
            tune.report({"events": pickle.dumps(unsent)})  # as bytes, or Tune would flatten them
            unsent.clear()

    if slot.workers == 1:  # the loop itself: Ray Train would only add its start-up to each trial
        outcome = attempt(work, slot, workspace, emit)
    else:
        own = storage | {"name": f"{storage['name']}-{tune.get_context().get_trial_id()}"}
        outcome = run_group(work, slot, workspace, own, embedded, emit)
    emit(Ended(outcome))
