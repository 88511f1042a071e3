"""Train and evaluate runs on an engine."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from mmtlab.commands.monitor import Bars, Recorder
from mmtlab.engines.engine import Engine
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.ray_engine import RayEngine
from mmtlab.engines.worker import Failure, as_failure
from mmtlab.errors import InputError, RunError
from mmtlab.job.settings import Job
from mmtlab.runs.events import Decoded, Translated
from mmtlab.runs.run import Run, first_of_each
from mmtlab.stages.score import score
from mmtlab.stages.tasks import task_of
from mmtlab.tracking.entries import run_entry
from mmtlab.tracking.tracker import Tracker
from mmtlab.training.results import Trained
from mmtlab.workspace import Workspace

Failures = dict[Run, Failure]


def engine_for(job: Job, workspace: Workspace, inline: bool) -> Engine:
    return InlineEngine(workspace) if inline else RayEngine(job.cluster.address, workspace)


def is_done(run: Run, evaluates: bool) -> bool:
    return run.evaluated if evaluates else run.folder.trained


def execute(runs: Sequence[Run], engine: Engine, tracker: Tracker, evaluates: bool) -> Iterator[Run]:
    """Do what these runs lack, and yield each as it ends. One's failure is raised after the others have ended."""
    failures: Failures = {}
    waiting = list(runs)
    while waiting := [run for run in waiting if not is_done(run, evaluates)]:
        # Runs that share a folder take turns, so that their model is trained once.
        turn = first_of_each(waiting, lambda run: run.folder)
        yield from _take_turn(turn, engine, tracker, evaluates, failures)
        failed = {run.folder for run in failures}
        waiting = [run for run in waiting if run not in turn and run.folder not in failed]
    raise_together(failures)


def raise_together(failures: Failures) -> None:
    if failures:
        kind = InputError if all(isinstance(failure, InputError) for failure in failures.values()) else RunError
        raise kind("\n".join(f"{run.label}: {failure}" for run, failure in failures.items()))


def scored(run: Run, outcome: dict[str, Decoded] | Failure) -> Failure | None:
    """Score what a worker decoded. Scoring fails as the worker's part does: for this run alone."""
    if isinstance(outcome, Failure):
        return outcome
    try:
        if outcome:
            score(run, outcome)
    except Exception as error:
        return as_failure(error)
    return None


def _take_turn(
    runs: Sequence[Run], engine: Engine, tracker: Tracker, evaluates: bool, failures: Failures
) -> Iterator[Run]:
    def sync(run: Run) -> None:
        tracker.sync(run_entry(run.folder))

    def on_event(index: int, event: object) -> None:
        if isinstance(event, Trained):
            bars[index].trained(event)
            recorders[index].trained(event)
        elif isinstance(event, Translated):
            bars[index].translated(event)

    tracker.connect()
    engine.start()
    for run in runs:
        if not run.folder.trained:
            run.folder.write_job(run.job)
    recorders = [Recorder(run, partial(sync, run)) for run in runs]
    with ExitStack() as stack:
        bars = [stack.enter_context(closing(Bars(run.label))) for run in runs]
        for index, outcome in engine.execute([task_of(run, evaluates) for run in runs], on_event):
            run = runs[index]
            bars[index].close()
            if failure := scored(run, outcome):
                failures[run] = failure
                with suppress(OSError):  # the failure may be a full disk
                    recorders[index].write(failure)
                    sync(run)
            else:
                run.folder.clear_progress()
                yield run
