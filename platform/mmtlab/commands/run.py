"""`mmtlab run`: the stages in order, each doing only what is missing."""

from collections.abc import Sequence
from itertools import chain

from mmtlab.commands.execute import engine_for, execute, is_done
from mmtlab.commands.inputs import Work, make_inputs
from mmtlab.commands.preflight import admit, require_metrics
from mmtlab.engines.engine import Engine
from mmtlab.errors import InputError, did_you_mean
from mmtlab.job.settings import Job
from mmtlab.reports.comparison import Comparison
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.homes import at_home, model_key, owning
from mmtlab.runs.plan import Planner
from mmtlab.runs.results import Scores
from mmtlab.runs.run import Run
from mmtlab.stored import Stored
from mmtlab.tracking.entries import run_entry
from mmtlab.tracking.tracker import Tracker
from mmtlab.workspace import Workspace

STAGES = ("prepare", "imagine", "extract", "train", "evaluate")


class RunSummary(Stored):
    method: str
    seed: int
    dir: str
    model: str
    resumed_from: int  # the update that training went on from; for a finished run, the last one
    updates: int
    valid_nll: float
    parameters: int
    scores: dict[str, Scores] = {}
    probes: dict[str, dict[str, dict[str, float]]] = {}
    notes: list[str] = []
    translations: dict[str, str] = {}


class JobResult(Stored):
    workspace: str
    until: str
    work: Work
    runs: list[RunSummary]
    comparison: Comparison | None = None
    report: str | None = None
    job: str | None = None  # the file that the demo wrote


def run_jobs(jobs: Sequence[Job], workspace: Workspace, until: str = "evaluate", inline: bool = False) -> JobResult:
    if until not in STAGES:
        raise InputError(f"Unknown stage '{until}'. {did_you_mean(until, STAGES)}")
    trains, evaluates = until in ("train", "evaluate"), until == "evaluate"
    tracker = Tracker.of(jobs[0], workspace)
    runs = Planner(workspace).plan(jobs)
    pending = [run for run in runs if not is_done(run, evaluates)]
    work, untrained = Work(), set()
    with tracker:
        with engine_for(jobs[0], workspace, inline) as engine:
            if pending:
                admit(pending, engine)
                if evaluates:
                    require_metrics(pending)
                work = make_inputs(pending, engine, tracker, until)
            if trains:
                untrained = _finish(runs, pending, engine, tracker, evaluates)
        runs = at_home(runs)
        summaries = [summary(run, evaluates, run.folder in untrained) for run in runs] if trains else []
        result = JobResult(workspace=workspace.location, until=until, work=work, runs=summaries)
        has_multimodal_seeds = len(runs) > 1 and runs[0].job.multimodal
        if evaluates and (has_multimodal_seeds or len({run.job.method for run in runs}) > 1):
            from mmtlab.commands.compare import conclude

            if comparison := conclude(runs, tracker):
                result = result.model_copy(update={"comparison": comparison, "report": comparison.report})
    return result


def _finish(
    runs: Sequence[Run], pending: Sequence[Run], engine: Engine, tracker: Tracker, evaluates: bool
) -> set[RunFolder]:
    """Bring every run to its end, and return the folders that had to be trained.

    Runs are locked only now that their inputs are made, so that no other command waits for days of drawing.
    """
    with owning([run for run in runs if run not in pending]) as finished:
        for run in finished:
            _conclude(run, runs, tracker, evaluates)
    with owning(pending) as owned:
        untrained = {run.folder for run in owned if not run.folder.trained}
        done_meanwhile = [run for run in owned if is_done(run, evaluates)]
        for run in chain(done_meanwhile, execute(owned, engine, tracker, evaluates)):
            _conclude(run, runs, tracker, evaluates)
    return untrained


def _conclude(run: Run, runs: Sequence[Run], tracker: Tracker, evaluated: bool) -> None:
    """Bring a finished run's folder, and its mirror, up to date with this job."""
    folder = run.folder
    sharing = [other for other in runs if model_key(other.folder) == model_key(folder)]
    folder.clear_progress()
    folder.restore_records(run.job)
    for other in sharing:
        folder.claim(other.job.method)
    first = sharing[0]  # if a job gives one model two beams, the model keeps the first
    if evaluated and (results := folder.evaluation(first.evaluation_id).results()):
        folder.make_current(first.job, results)
    tracker.sync(run_entry(folder))


def summary(run: Run, evaluated: bool, trained_now: bool) -> RunSummary:
    training, url = run.folder.training(), run.workspace.url
    assert training
    brief = RunSummary(
        method=run.job.method,
        seed=run.job.seed,
        dir=run.folder.url,
        model=url(run.folder.model),
        resumed_from=training.resumed_from if trained_now else training.updates,
        updates=training.updates,
        valid_nll=training.valid_nll,
        parameters=training.parameters,
    )
    results = run.evaluation.results() if evaluated else None
    if results is None:
        return brief
    files = {split: url(run.evaluation.text_file(split, run.job.data.target)) for split in results.scores}
    scored = {"scores": results.scores, "probes": results.probes, "notes": results.notes, "translations": files}
    return brief.model_copy(update=scored)
