"""`mmtlab sweep`: trials ranked on validation data; only the winner sees the test sets."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from mmtlab import progress
from mmtlab.errors import InputError, RunError
from mmtlab.files import fingerprint, write_text
from mmtlab.job.load import load_jobs
from mmtlab.job.space import Range, Space, load_space
from mmtlab.job.syntax import dump_yaml
from mmtlab.stages.engine import Engine, Event
from mmtlab.stages.evaluate import write_evaluation
from mmtlab.stages.imagine import imagine
from mmtlab.stages.monitor import mirror_results, params_of
from mmtlab.stages.pipeline import hold, job_file, make_inputs, summary, train_runs, write_job
from mmtlab.stages.plan import Planner
from mmtlab.stages.ray_engine import RayEngine
from mmtlab.stages.run import Run
from mmtlab.stages.study import Study, Trial
from mmtlab.tracking.mirror import TrackedRun, Tracker
from mmtlab.workspace import Workspace

INPUT_KEYS = (
    "data.",
    "vision.",
    "imagine.",
    "subwords.",
    "gate.kind",
    "gate.encoder",
    "gate.pooled",
    "fusion.module",
    "pretrained.",
)
VALID_ONLY = ["data.only_tests=[]", "evaluate.probes=[]", "evaluate.shuffles=1", "evaluate.metrics=[bleu]"]


class Sweeper:
    def __init__(self, job: Path, space: Path, overrides: Sequence[str], workspace: Workspace) -> None:
        self.file, self.overrides, self.workspace, self.planner = job, list(overrides), workspace, Planner(workspace)
        self.space: Space = load_space(space)
        jobs = load_jobs(job, overrides)
        if len(jobs) > 1:
            raise InputError(
                f"A sweep tunes one method with one seed. Choose them: method={jobs[-1].method} seed={jobs[0].seed}"
            )
        self.job = jobs[0]
        self.siblings = load_jobs(job, [override for override in overrides if not override.startswith("method=")])
        base = self.plan([])
        choice = self.job.sweep.model_dump(include={"search", "metric", "prune"})
        name = fingerprint(base.settings_id, base.evaluation_id, self.job.seed, repr(self.space), choice, length=10)
        self.folder = workspace.root / "sweeps" / f"{self.job.method}-{space.stem}-{name}"
        self.tracker, self.engine = Tracker.of(self.job, workspace), RayEngine(self.job.cluster.address, workspace)
        self.running: dict[int, tuple[Run, TrackedRun]] = {}

    def plan(self, values: Sequence[str], tests: bool = False) -> Run:
        overrides = [*self.overrides, *values, "controls=[]", *([] if tests else VALID_ONLY)]
        return self.planner.plan(load_jobs(self.file, overrides), self.siblings)[0]

    def corners(self) -> list[Run]:
        """Runs at the edges of the space. Planning them refuses a bad key or range, and they need every input."""
        edges = {
            key: [v.rounded(v.low), v.rounded(v.high)] if isinstance(v, Range) else v for key, v in self.space.items()
        }
        first, runs = [f"{key}={values[0]}" for key, values in edges.items()], []
        for key, values in edges.items():
            if isinstance(span := self.space[key], Range):
                if key.startswith(INPUT_KEYS):
                    raise InputError(f"{key} changes the inputs, which are made before the trials. List its choices.")
                # A whole-number key must refuse this, unless its range says `integer: true`.
                self.plan(
                    [
                        *first,
                        f"{key}={round(span.low) if span.integer else span.low + (span.high - span.low) / math.pi}",
                    ]
                )
            last = [f"{other}={choices[-1]}" for other, choices in edges.items()]
            ends = [[self.plan([*rest, f"{key}={value}"]) for value in values] for rest in (first, last)]
            if len(values) > 1 and all(len({(r.folder, r.evaluation_id) for r in some}) == 1 for some in ends):
                raise InputError(f"{key} has no effect on the method '{self.job.method}' with these settings.")
            runs += ends[0]
        inputs = [[f"{key}={value}" for value in values] for key, values in edges.items() if key.startswith(INPUT_KEYS)]
        return runs + [self.plan([*first, *point], tests=True) for point in product(*inputs)]

    def run(self) -> dict[str, Any]:
        corners, settings = self.corners(), self.job.sweep
        with self.workspace.lock(self.folder.name), self.tracker, self.engine:
            self.study = study = Study(self.space, settings, self.workspace, self.folder)
            params = {"method": self.job.method, "space": {key: repr(values) for key, values in self.space.items()}}
            if has_work := bool(study.interrupted or study.propose()):
                self.tracker.connect()
                make_inputs(corners, self.engine, self.tracker, "evaluate")
                self.engine.start()
            self.parent = self.tracker.start(self.folder, f"sweep-{self.folder.name}", params)
            self.catch_up()
            if has_work:
                from mmtlab.stages.ray_tune import Trials, run_trials, rungs_after

                trains = [run.job.train for run in corners]
                warmup = max(train.warmup_updates(train.max_updates) / train.max_updates for train in trains)
                slot = self.engine.capacity().slot(self.job.train, settings.per_gpu)
                done = sum(trial.state != "running" for trial in study.trials)
                with progress.bar("sweep", settings.trials, "trials", done) as self.bar:
                    # Ray Train keeps the cores of workers whose trial Tune has stopped, so such trials run to the end.
                    rungs = rungs_after(warmup) if settings.prune and slot.workers == 1 else []
                    run_trials(Trials(study, self.begin, self.report, slot, rungs), self.engine)
                if any(trial.state == "running" for trial in study.trials):
                    raise KeyboardInterrupt  # Tune returns quietly when it is stopped
            return self.conclude()

    def begin(self, trial: Trial) -> Run | None:
        try:
            run = self.plan(trial.overrides)
        except InputError as error:  # each value is valid alone, but not this combination
            trial.state, trial.error = "failed", str(error)
            self.study.save()
            return None
        imagine([run], self.engine)  # all is drawn; this only finds each row's image
        write_job(run)
        trial.dir = run.folder.relative_to(self.workspace.root).as_posix()
        self.study.save()
        self.track(trial, run)
        return run

    def track(self, trial: Trial, run: Run) -> None:
        folder, name = self.folder / f"trials/{trial.number}", f"trial-{trial.number}"
        self.running[trial.number] = run, self.tracker.start(folder, name, params_of(run), self.parent)

    def mirror_end(self, trial: Trial) -> None:
        run, tracked = self.running.pop(trial.number)
        tracked.log_results({"score": trial.score})
        if trial.state == "complete":
            mirror_results(run, tracked, trial.state)
        else:
            tracked.end("KILLED" if trial.state == "pruned" else "FAILED", trial.state, trial.state)

    def catch_up(self) -> None:
        """Mirror the ends of trials that the store missed, because it was down or the sweep was killed."""
        self.tracker.wait()
        for trial in self.study.trials if self.tracker.store else []:
            mirrored = self.tracker.state(self.folder / f"trials/{trial.number}").get("version")
            if trial.dir and trial.state != "running" and not mirrored:
                self.track(trial, self.plan(trial.overrides))
                self.mirror_end(trial)

    def report(self, trial: Trial, event: Event) -> None:
        run, tracked = self.running[trial.number]
        tracked.log_records(event.get("records", []))
        outcome, metric = event.get("outcome"), self.job.sweep.metric
        if "rung" in event:
            trial.score = trial.rungs[str(event["rung"])] = event["score"]
        elif isinstance(outcome, Exception):
            trial.state, trial.error, trial.score = "failed", str(outcome), None
            progress.say(f"Trial {trial.number} failed: {outcome}")
        elif outcome:
            results = write_evaluation(run, outcome)
            trial.score = results["scores"]["valid"]["bleu"] if metric == "bleu" else results["training"]["valid_nll"]
            trial.state, trial.seconds = "complete", results["training"]["seconds"]
        elif event.get("pruned"):
            trial.state = "pruned"
        self.study.save()
        if trial.state != "running":
            self.mirror_end(trial)
            self.bar.update()

    def conclude(self) -> dict[str, Any]:
        from mmtlab.evaluation.plots import sweep_plots

        ranking, url, metric = self.study.ranking(), self.workspace.url, self.job.sweep.metric
        if ranking[0].state != "complete":
            raise RunError(
                f"No trial completed. The first error: {next((t.error for t in ranking if t.error), 'none')}"
            )
        for trial in ranking:
            if trial.state != "complete" and trial.dir:
                for file in self.workspace.files(self.workspace.root / trial.dir / "checkpoints"):
                    self.workspace.remove(file)
        winner, quiet = self.plan(ranking[0].overrides, tests=True), Tracker(self.workspace, None)
        with ExitStack() as locks:
            hold([winner], locks)
            if not winner.evaluated:
                make_inputs([winner], self.engine, quiet, "evaluate")
                # It is trained already, and starting Ray Train would take longer than translating here.
                train_runs([winner], self.engine if self.engine.address else Engine(), quiet, translate=True)
        best = summary(winner, evaluated=True, trained_now=False)
        write_text(self.folder / "best.yaml", dump_yaml(job_file(winner.job.changed(controls=self.job.controls))))
        importance = self.study.importance()
        plots = sweep_plots(self.folder, self.space, [asdict(trial) for trial in ranking], metric, importance)
        for file in (self.folder / "best.yaml", *plots):
            self.workspace.push(file)
        self.parent.log_results(
            {"best": {"score": ranking[0].score, **best["scores"]}},
            [self.folder / "best.yaml", self.study.file, *plots],
        )
        self.parent.end("FINISHED")
        return {
            "dir": url(self.folder),
            "metric": metric,
            "trials": [asdict(trial) for trial in ranking],
            "best": best | {"params": ranking[0].params, "job": url(self.folder / "best.yaml")},
            "importance": importance,
            "plots": [url(plot) for plot in plots],
        }
