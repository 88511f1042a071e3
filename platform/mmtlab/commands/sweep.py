"""`mmtlab sweep`: trials ranked on validation data; only the winner sees the test sets."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmtlab import progress
from mmtlab.commands.execute import execute
from mmtlab.commands.inputs import make_inputs
from mmtlab.commands.preflight import admit, require_metrics
from mmtlab.commands.run import RunSummary, summary
from mmtlab.commands.trials import DriverTrials, sync_trial
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.ray_engine import RayEngine
from mmtlab.engines.resources import Demand
from mmtlab.errors import RunError
from mmtlab.job.load import job_text
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.homes import model_key, owning
from mmtlab.runs.run import Run
from mmtlab.runs.trials import Trial, summary_file
from mmtlab.stored import Stored
from mmtlab.sweeps.plan import SweepPlan
from mmtlab.sweeps.study import Study, rungs_after
from mmtlab.tracking.entries import Entry
from mmtlab.tracking.tracker import Tracker
from mmtlab.workspace import Workspace


class Winner(RunSummary):
    params: dict[str, Any]
    job: str


class SweepResult(Stored):
    dir: str
    metric: str
    trials: list[Trial]  # best first
    best: Winner
    importance: dict[str, float]
    plots: list[str]


def sweep(job_file: Path, space_file: Path, overrides: Sequence[str], workspace: Workspace) -> SweepResult:
    plan = SweepPlan(job_file, space_file, overrides, workspace)
    corners, job, folder = plan.corners(), plan.job, plan.folder
    with (
        workspace.holding(folder.name, f"the sweep {folder.name}"),
        Tracker.of(job, workspace) as tracker,
        RayEngine(job.cluster.address, workspace) as engine,
    ):
        study = Study(plan.space, job.sweep, workspace, folder)
        if has_work := study.has_work:
            tracker.connect()
            admit(corners, engine, job.sweep.per_gpu)
            require_metrics(corners)
            make_inputs(corners, engine, tracker)
        params = {"method": job.method, "space": {key: repr(values) for key, values in plan.space.items()}}
        parent = Entry(folder, f"sweep-{folder.name}", "RUNNING", params)
        tracker.sync(parent)
        for trial in study.trials:  # those that the store missed, because it was down or the sweep was killed
            if trial.dir and trial.state != "running" and tracker.store:
                sync_trial(plan, trial, plan.run(trial.overrides), tracker)
        if has_work:
            _run_trials(plan, study, corners, engine, tracker)
        result, files = _conclude(plan, study, engine)
        metrics = {"best": {"score": result.trials[0].score, **result.best.plain()["scores"]}}
        tracker.sync(replace(parent, status="FINISHED", metrics=metrics, files=files))
    return result


def _run_trials(plan: SweepPlan, study: Study, corners: Sequence[Run], engine: RayEngine, tracker: Tracker) -> None:
    engine.start()
    from mmtlab.sweeps.ray_tune import run_trials

    settings = plan.job.sweep
    slot = engine.slot(Demand.of(plan.job.train, settings.per_gpu))
    recipes = [run.job.train for run in corners]
    warmup_share = max(train.warmup_updates(train.max_updates) / max(1, train.max_updates) for train in recipes)
    # Ray Train keeps the cores of workers whose trial Tune has stopped, so such trials run to the end.
    rungs = rungs_after(warmup_share) if settings.prune and slot.workers == 1 else []
    done = len(study.trials) - len(study.unfinished)
    with (
        progress.bar("sweep", settings.trials, "trials", done) as bar,
        closing(DriverTrials(plan, study, rungs, engine, tracker, bar.update)) as trials,
    ):
        run_trials(trials, slot, engine)


def _conclude(plan: SweepPlan, study: Study, engine: RayEngine) -> tuple[SweepResult, list[Path]]:
    from mmtlab.reports.sweep_plots import sweep_plots

    workspace, ranking, metric = plan.workspace, study.summary.ranking(), plan.job.sweep.metric
    study.save()
    if ranking[0].state != "complete":
        first_error = next((trial.error for trial in ranking if trial.error), "none")
        raise RunError(f"No trial completed. The first error: {first_error}")
    if again := [trial for trial in ranking if trial.retry]:
        progress.say(f"The machine failed {len(again)} trial(s). The same command tries them again.")
    _drop_checkpoints(workspace, ranking)
    winner = _evaluated_winner(plan, ranking, engine)
    job_file = plan.folder / "best.yaml"
    workspace.write_text(job_file, job_text(winner.job.changed(controls=plan.job.controls)))
    importance, plots = study.importance(), []
    for name, png in sweep_plots(plan.space, ranking, metric, importance).items():
        plots.append(plan.folder / f"{name}.png")
        with workspace.writing(plots[-1]) as partial:
            partial.write_bytes(png)
    brief = summary(winner, evaluated=True, trained_now=False)
    result = SweepResult(
        dir=workspace.url(plan.folder),
        metric=metric,
        trials=ranking,
        best=Winner(**dict(brief), params=ranking[0].params, job=workspace.url(job_file)),
        importance=importance,
        plots=[workspace.url(plot) for plot in plots],
    )
    return result, [job_file, summary_file(plan.folder), *plots]


def _drop_checkpoints(workspace: Workspace, trials: Sequence[Trial]) -> None:
    """Those of trials that will never go on. A run that a job began, or is working on, keeps its own."""
    unfinished = {trial.dir for trial in trials if trial.retry}
    for trial in trials:
        if trial.dir and trial.made_folder and trial.state != "complete" and trial.dir not in unfinished:
            folder = RunFolder.at(workspace, trial.dir)
            job = folder.job()  # a job that took the run over has written its own
            if job and job.data.only_tests == [] and not workspace.is_locked(model_key(folder)):
                workspace.remove(folder.checkpoints)


def _evaluated_winner(plan: SweepPlan, ranking: Sequence[Trial], engine: RayEngine) -> Run:
    best = ranking[0]
    made_here = any(trial.made_folder for trial in ranking if trial.dir == best.dir)
    untracked = Tracker(plan.workspace, None)
    with owning([plan.run(best.overrides, tests=True)]) as (winner,):
        if not winner.evaluated:
            # It is trained already, and translating here is quicker than starting Ray.
            place = InlineEngine(plan.workspace) if engine.local else engine
            admit([winner], place)
            make_inputs([winner], place, untracked)
            list(execute([winner], place, untracked, evaluates=True))
        results = winner.evaluation.results()
        assert results
        # A run that a job has evaluated stays as that job left it, until `mmtlab run best.yaml`.
        is_the_sweeps = made_here and not winner.folder.is_claimed
        if is_the_sweeps or winner.folder.results() is None:
            winner.folder.make_current(winner.job, results)
    return winner
