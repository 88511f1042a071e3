"""Ray Tune around a study: it places the trials, and its ASHA stops the weak ones."""

import contextlib
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from mmtlab.errors import redact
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


def run_trials(
    study: Study,
    engine: RayEngine,
    slot: Slot,
    rungs: list[tuple[int, float]],
    begin: Callable[[Trial], Run | None],
    report: Callable[[Trial, Event], None],
) -> None:
    """`begin` gives a trial's run, or None if it has failed. `report` gets its records, and at last its `outcome`."""
    active: dict[str, Trial] = {}
    held: dict[str, Any] = {}

    class Suggest(tune.search.Searcher):
        def suggest(self, trial_id: str) -> Any:
            if len(active) >= slot.at_once:  # a later choice knows more results
                return None
            while trial := study.next():
                if run := begin(trial):
                    active[trial_id], held[trial_id] = trial, ray.put(run)
                    remaining = [rung for rung in rungs if str(rung[0]) not in trial.rungs]
                    return {"run": held[trial_id], "rungs": remaining}
            return tune.search.Searcher.FINISHED

        def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
            pass

        def save(self, checkpoint_path: str) -> None:
            """The study saves itself."""

    class Relay(tune.Callback):
        def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Event, **_: Any) -> None:
            if trial.trial_id in active:
                event = result["event"][0]
                report(
                    active[trial.trial_id],
                    event | ({"outcome": ray.cloudpickle.loads(event["outcome"])} if "outcome" in event else {}),
                )

        def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
            self._ended(trial, {"pruned": True})

        def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
            self._ended(trial, {"outcome": RuntimeError(redact(trial.get_error())[-1000:])})

        def _ended(self, trial: Any, event: Event) -> None:
            held.pop(trial.trial_id, None)
            if (ours := active.pop(trial.trial_id, None)) and ours.state == "running":
                report(ours, event)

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
            search_alg=Suggest(),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            **engine.storage(), verbose=0, callbacks=[Relay()], failure_config=tune.FailureConfig(max_failures=3)
        ),
    )
    with contextlib.redirect_stdout(sys.stderr):
        tuner.fit()


def _trial(
    run: Run, rungs: list[tuple[int, float]], slot: Slot, sign: int, storage: dict[str, Any], embedded: bool
) -> None:
    """When ASHA stops a trial, `tune.report` raises SystemExit inside it."""
    records: list[dict[str, float]] = []

    def send(event: Event, **ranked: float) -> None:
        tune.report({"event": [{**event, "records": list(records)}], **ranked})  # in a list, or Tune would flatten it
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
    send({"outcome": ray.cloudpickle.dumps(outcome)})
