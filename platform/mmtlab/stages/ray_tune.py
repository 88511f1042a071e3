"""Ray Tune around a study: it places the trials, and its ASHA stops the weak ones."""

import contextlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from mmtlab.errors import RunError, redact
from mmtlab.stages.engine import Event
from mmtlab.stages.ray_engine import RayEngine, guarded
from mmtlab.stages.resources import Slot
from mmtlab.stages.run import Run
from mmtlab.stages.study import Study, Trial

REDUCTION = 3


def rungs_after(warmup_share: float) -> list[tuple[int, float]]:
    """ASHA's rungs, each with the share of training at which trials are compared. None lies in the warm-up."""
    first = max(warmup_share, REDUCTION**-2)
    return [(REDUCTION**level, first * REDUCTION**level) for level in range(2) if first * REDUCTION**level <= 0.76]


@dataclass
class Trials:
    """The driver's side of a sweep. Tune pickles its searcher, but this is never restored: the study saves itself."""

    study: Study
    begin: Callable[[Trial], Run | None]  # a trial's run, or None if it has failed already
    report: Callable[[Trial, Event], None]  # its records and rungs, and at last its `outcome` or `pruned`
    slot: Slot
    rungs: list[tuple[int, float]]
    active: dict[str, Trial] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Suggest(tune.search.Searcher):
    def __init__(self, trials: Trials) -> None:
        super().__init__()
        self.trials = trials

    def suggest(self, trial_id: str) -> Any:
        trials = self.trials
        if len(trials.active) >= trials.slot.at_once:  # a later choice knows more results
            return None
        while trial := trials.study.next():
            if run := trials.begin(trial):
                trials.active[trial_id] = trial
                return {
                    "run": ray.put(run),
                    "rungs": [rung for rung in trials.rungs if str(rung[0]) not in trial.rungs],
                }
        return self.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Relay` has told the study."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Relay(tune.Callback):
    def __init__(self, trials: Trials) -> None:
        self.trials = trials

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Event, **_: Any) -> None:
        self._report(trial, pickle.loads(result["event"]))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._report(trial, {"pruned": True})  # unless it has sent its outcome
        self.trials.active.pop(trial.trial_id, None)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._report(trial, {"outcome": RunError(redact(trial.get_error())[-1000:])})
        self.trials.active.pop(trial.trial_id, None)

    def _report(self, trial: Any, event: Event) -> None:
        if (ours := self.trials.active.get(trial.trial_id)) and ours.state == "running":
            self.trials.report(ours, event)


def run_trials(trials: Trials, engine: RayEngine) -> None:
    study, slot = trials.study, trials.slot
    scheduler = ASHAScheduler("rung", "merit", "max", max_t=REDUCTION**3, grace_period=1, reduction_factor=REDUCTION)
    for earlier in study.trials:  # the rungs that earlier commands filled
        stand_in = SimpleNamespace(trial_id=f"earlier-{earlier.number}")
        scheduler.on_trial_add(None, stand_in)
        for rung, score in earlier.rungs.items():
            scheduler.on_trial_result(None, stand_in, {"rung": int(rung), "merit": study.sign * score})

    # A many-worker trial holds nothing itself: Ray Train asks for its workers, and `at_once` leaves them room.
    resources = {"CPU": slot.cpus, "GPU": slot.gpus} if slot.workers == 1 else {"CPU": 0, "memory": 1}
    fixed = slot, study.sign, engine.storage(), not engine.address
    tuner = tune.Tuner(
        tune.with_resources(lambda config: _trial(ray.get(config["run"]), config["rungs"], *fixed), resources),
        tune_config=tune.TuneConfig(
            search_alg=_Suggest(trials),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            **engine.storage(), verbose=0, callbacks=[_Relay(trials)], failure_config=tune.FailureConfig(max_failures=3)
        ),
    )
    with contextlib.redirect_stdout(io.StringIO()):  # Tune's banner, which no verbosity turns off
        tuner.fit()


def _trial(
    run: Run, rungs: list[tuple[int, float]], slot: Slot, sign: int, storage: dict[str, Any], embedded: bool
) -> None:
    """When ASHA stops a trial, `tune.report` raises SystemExit inside it."""
    records: list[dict[str, float]] = []

    def send(event: Event, **ranked: float) -> None:
        tune.report({"event": pickle.dumps({**event, "records": records}), **ranked})  # or Tune would flatten it
        records.clear()

    def emit(event: Event) -> None:
        records.extend(event.get("records", []))
        if "rung" in event:
            send(event, rung=event["rung"], merit=sign * event["score"])
        elif len(records) >= 10:
            send({})

    if slot.workers == 1:  # the loop itself: Ray Train would only add its start-up to each trial
        import torch

        from mmtlab.stages.train import train_and_translate

        device = torch.device("cuda:0" if slot.gpus else "cpu")
        outcome = guarded(lambda: train_and_translate(run, device, True, emit, rungs), run.workspace, slot.cpus)
    else:
        from mmtlab.stages.ray_train import train_all

        own = storage | {"name": f"{storage['name']}-{tune.get_context().get_trial_id()}"}
        [(_, outcome)] = train_all([(run, slot, own)], True, lambda _, event: emit(event), embedded, rungs)
    send({"outcome": outcome})
