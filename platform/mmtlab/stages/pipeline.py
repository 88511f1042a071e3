"""`mmtlab run`: the stages in order, each doing only what is missing."""

import platform
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from filelock import Timeout

from mmtlab import __version__, progress
from mmtlab.errors import InputError, RunError, did_you_mean
from mmtlab.files import atomic, write_json, write_text
from mmtlab.job.load import preset_names
from mmtlab.job.settings import Job
from mmtlab.job.syntax import dump_yaml
from mmtlab.stages.engine import Engine, engine_for
from mmtlab.stages.evaluate import write_evaluation
from mmtlab.stages.extract import extract
from mmtlab.stages.imagine import imagine
from mmtlab.stages.monitor import Monitor
from mmtlab.stages.plan import Planner
from mmtlab.stages.preflight import require_metrics, require_models
from mmtlab.stages.run import Run
from mmtlab.tracking.mirror import Tracker
from mmtlab.workspace import Workspace

STAGES = ("prepare", "imagine", "extract", "train", "evaluate")
LIBRARIES = ("torch", "transformers", "diffusers", "open_clip_torch", "tokenizers", "sacrebleu", "ray")


def run_jobs(
    jobs: Sequence[Job], workspace: Workspace, until: str = "evaluate", inline: bool = False
) -> dict[str, Any]:
    if until not in STAGES:
        raise InputError(f"Unknown stage '{until}'. {did_you_mean(until, STAGES)}")
    tracker = Tracker.of(jobs[0], workspace)
    runs = Planner(workspace).plan(jobs)
    result: dict[str, Any] = {"workspace": workspace.location, "until": until}
    with tracker, ExitStack() as locks:
        with engine_for(jobs[0], workspace, inline) as engine:
            if pending := [run for run in runs if not (run.evaluated if until == "evaluate" else run.trained)]:
                result["work"] = make_inputs(pending, engine, tracker, until)
            if STAGES.index(until) < STAGES.index("train"):
                return result | {"runs": []}
            hold(pending, locks)
            fresh = {run.folder for run in pending if not run.trained}
            train_runs(pending, engine, tracker, translate=until == "evaluate")
        result["runs"] = [summary(run, until == "evaluate", run.folder in fresh) for run in runs]
        if until == "evaluate":
            for run in runs:
                Monitor.catch_up(run, tracker)
            if len({run.job.method for run in runs}) > 1:
                from mmtlab.stages.conclude import conclude

                result |= conclude(runs, tracker)
    return result


def make_inputs(runs: Sequence[Run], engine: Engine, tracker: Tracker, until: str = "extract") -> dict[str, int]:
    """Refuse what cannot work, then prepare, imagine and extract."""
    engine.admit(runs)
    if until == "evaluate":
        require_metrics(runs)
    if until != "prepare":
        require_models(runs)
    prompters = list({run.prompter.folder: run.prompter for run in runs if run.prompter}.values())
    for run in (*runs, *prompters):
        prepare(run)
    with ExitStack() as locks:
        hold(prompters, locks)
        train_runs(prompters, engine, tracker, translate=False)
    if until == "prepare":
        return {}
    return imagine(runs, engine) | ({} if until == "imagine" else extract(runs, engine))


def prepare(run: Run) -> None:
    if run.job.pretrained or len(run.workspace.files(run.vocabulary_folder)) == 2:
        return
    from mmtlab.corpus.subwords import Subwords

    rows, settings = run.corpus.splits["train"], run.job.subwords
    subwords = Subwords.learn(
        [row.source for row in rows], [row.target for row in rows], settings.merges, settings.joint
    )
    with atomic(run.vocabulary_folder) as partial:
        subwords.save(partial)
    run.workspace.push(run.vocabulary_folder)


def hold(runs: Sequence[Run], locks: ExitStack) -> None:
    """Become the one owner of these runs. Every command locks in the same order, so none can deadlock."""
    for name in sorted({run.folder.name for run in runs}):
        lock = runs[0].workspace.lock(name)
        try:
            locks.enter_context(lock.acquire(blocking=False))
        except Timeout:
            progress.say(f"Waiting for another command that is working on {name}.")
            locks.enter_context(lock)


def job_file(job: Job) -> dict[str, Any]:
    """Settings that rerun this job. They are all there, so a name that is no preset may stand on any."""
    return job.stored() | (
        {} if job.method in preset_names() else {"variants": {job.method: {"preset": "transformer"}}}
    )


def write_job(run: Run) -> None:
    versions = {"mmtlab": __version__, "python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    write_text(run.folder / "job.yaml", dump_yaml(job_file(run.job)))
    write_json(run.folder / "versions.json", versions)
    for name in ("job.yaml", "versions.json"):
        run.workspace.push(run.folder / name)


def train_runs(runs: Sequence[Run], engine: Engine, tracker: Tracker, translate: bool) -> None:
    """One run's failure does not stop the others; it is raised after them."""
    runs = [run for run in runs if not (run.evaluated if translate else run.trained)]
    if not runs:
        return
    tracker.connect()
    engine.start()
    for run in runs:
        if not run.trained:
            write_job(run)
    monitor, failures = Monitor(tracker), []
    for run, outcome in engine.execute(runs, translate, monitor.event):
        if isinstance(outcome, Exception):
            failures.append(type(outcome)(f"{run.label}: {outcome}"))
        elif translate:
            write_evaluation(run, outcome)
        monitor.ended(run, failed=isinstance(outcome, Exception))
    if failures:
        raise (InputError if isinstance(failures[0], InputError) else RunError)("\n".join(map(str, failures)))


def summary(run: Run, evaluated: bool, trained_now: bool) -> dict[str, Any]:
    """A run as `--json` prints it. The run's own results.json becomes this evaluation's."""
    training, url = run.read(run.folder / "training.json"), run.workspace.url
    entry = {"method": run.job.method, "seed": run.job.seed, "dir": url(run.folder), "model": url(run.folder / "model")}
    entry |= {"resumed_from": training["resumed_from" if trained_now else "updates"], "scores": {}}
    entry |= {key: training[key] for key in ("updates", "valid_nll", "parameters")}
    if evaluated:
        results = run.read(run.evaluation_folder / "results.json")
        write_json(run.folder / "results.json", results)
        run.workspace.push(run.folder / "results.json")
        entry |= {key: results[key] for key in ("scores", "probes", "notes")}
        entry["translations"] = {
            s: url(run.evaluation_folder / f"{s}.{run.job.data.target}") for s in results["scores"]
        }
    return entry
