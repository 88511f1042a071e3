"""`mmtlab check`: validate a job, rehearse it, and list the work that is left with what it needs."""

import math
import shutil
from collections.abc import Mapping, Sequence

from mmtlab.commands.execute import Failures, engine_for, raise_together
from mmtlab.commands.preflight import admit, rehearsals, require_metrics, require_models
from mmtlab.commands.preview import Preview, draw_preview
from mmtlab.engines.engine import Engine
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.resources import Demand
from mmtlab.errors import InputError
from mmtlab.job.settings import Job
from mmtlab.runs.plan import Planner
from mmtlab.runs.results import Rehearsal
from mmtlab.runs.run import Run, first_of_each
from mmtlab.stages.extract import Extraction, extractions
from mmtlab.stages.imagine import by_generator, still_to_draw
from mmtlab.stages.prepare import prepare
from mmtlab.stored import Stored
from mmtlab.tracking.tracker import Tracker
from mmtlab.training.batching import micro_batches
from mmtlab.vision.kinds import TEXT
from mmtlab.vision.recipes import recipe_of
from mmtlab.workspace import Workspace

PNG_BYTES_PER_PIXEL = 1.6
FEATURE_BYTES = 2  # fp16


class RunState(Stored):
    method: str
    seed: int
    state: str
    dir: str
    parameters: int | None = None
    peak_memory_bytes: int | None = None
    device: str | None = None


class Checked(Stored):
    rows: dict[str, int]
    left_out: dict[str, dict[str, int]]
    overlap_with_train: dict[str, dict[str, int]]
    resources: dict[str, int]
    images_to_draw: int
    images_to_encode: int
    disk_bytes: dict[str, int]
    runs: list[RunState]
    warnings: list[str]
    preview: Preview | None = None


def check(jobs: Sequence[Job], workspace: Workspace, preview: bool = False) -> Checked:
    with Tracker.of(jobs[0], workspace):  # it marks the runs of killed commands
        runs = Planner(workspace).plan(jobs)
    pending = [run for run in runs if not run.evaluated]
    untrained = list({run.folder: run for run in pending if not run.folder.trained}.values())
    warnings = _idle_workers(runs)
    with engine_for(jobs[0], workspace, inline=False) as engine:
        capacity = admit(runs, engine)
        require_metrics(runs)
        rehearsed = _rehearse(pending, InlineEngine(workspace) if engine.local else engine, warnings)

    to_draw = [(group[0].job, len(still_to_draw(group))) for group in by_generator(pending)]
    to_encode = extractions(pending)
    at_once = max((capacity.slot(Demand.of(run.job.train), len(untrained)).at_once for run in untrained), default=1)
    disk = {
        "images": round(sum(count * _png_bytes(job) for job, count in to_draw)),
        "features": sum(_feature_bytes(extraction, rehearsed) for extraction in to_encode),
        "training": _training_bytes(untrained, rehearsed, at_once),
    }
    workspace.root.mkdir(parents=True, exist_ok=True)
    if sum(disk.values()) > (free := shutil.disk_usage(workspace.root).free):
        warnings.append(f"The job needs about {sum(disk.values()) / 1e9:.1f} GB, but {free / 1e9:.1f} GB are free.")
    corpus = next((run for run in runs if run.real), runs[0]).corpus
    shards = [shard for extraction in to_encode for shard in extraction.missing()]
    return Checked(
        rows={split: len(rows) for split, rows in (corpus.splits | {"train": corpus.training}).items()},
        left_out=corpus.left_out,
        overlap_with_train=corpus.overlap(),
        resources={"cpus": capacity.cpus, "gpus": capacity.gpus},
        images_to_draw=sum(count for _, count in to_draw),
        images_to_encode=sum(len(shard.keys) for shard in shards if TEXT not in shard.kinds),
        disk_bytes=disk,
        runs=[_state(run, rehearsed.get(run.settings_id)) for run in runs],
        warnings=warnings,
        preview=draw_preview(runs, max(1, capacity.gpus)) if preview else None,
    )


def _idle_workers(runs: Sequence[Run]) -> list[str]:
    for train in (run.job.train for run in runs):
        if train.workers > (count := micro_batches(train)):
            return [f"An update has {count} micro-batch(es), so some workers idle. Lower train.batch_tokens."]
    return []


def _rehearse(pending: Sequence[Run], engine: Engine, warnings: list[str]) -> dict[str, Rehearsal]:
    """By settings id. A model that cannot be reached is only a warning: a login node may be offline."""
    distinct = first_of_each(pending, lambda run: run.settings_id)
    unreachable = set()
    for run in distinct:
        prepare(run)
        try:
            require_models([run])
        except InputError as error:
            unreachable.add(run)
            warning = f"{error}\n`run` refuses the job if it cannot find the model either."
            warnings += [] if warning in warnings else [warning]
    rehearsed: dict[str, Rehearsal] = {}
    failures: Failures = {}
    for run, outcome in rehearsals(distinct, engine):
        if isinstance(outcome, Rehearsal):
            rehearsed[run.settings_id] = outcome
        elif run in unreachable and str(outcome).startswith("Cannot load the model"):
            warnings.append(f"{run.job.method} was not rehearsed, so the disk figures leave it out.")
        else:
            failures[run] = outcome
    raise_together(failures)
    return rehearsed


def _state(run: Run, rehearsal: Rehearsal | None) -> RunState:
    if run.folder.trained:
        state = "done" if run.evaluated else "to evaluate"
    else:
        state = "to resume" if run.folder.can_resume else "to train"
    return RunState(
        method=run.job.method,
        seed=run.job.seed,
        state=state,
        dir=run.folder.url,
        parameters=rehearsal.parameters if rehearsal else None,
        peak_memory_bytes=rehearsal.peak_bytes if rehearsal else None,
        device=rehearsal.device if rehearsal else None,
    )


def _png_bytes(job: Job) -> float:
    return PNG_BYTES_PER_PIXEL * (recipe_of(job.imagine).size or 1024) ** 2


def _feature_bytes(extraction: Extraction, rehearsed: Mapping[str, Rehearsal]) -> int:
    shapes: dict[str, tuple[int, ...]] = {}
    for rehearsal in rehearsed.values():
        shapes |= rehearsal.feature_shapes.get(extraction.encoder_id, {})
    values = sum(
        len(shard.keys) * math.prod(shapes[kind])
        for shard in extraction.missing()
        for kind in shard.kinds
        if kind in shapes
    )
    return FEATURE_BYTES * values


def _training_bytes(runs: Sequence[Run], rehearsed: Mapping[str, Rehearsal], at_once: int) -> int:
    """What every run keeps, and the other checkpoints of the largest runs that train side by side."""
    known = [rehearsed[run.settings_id] for run in runs if run.settings_id in rehearsed]
    checkpoints = sorted(
        (max(0, rehearsal.checkpoint_bytes - rehearsal.kept_bytes) for rehearsal in known), reverse=True
    )
    return sum(rehearsal.model_bytes + rehearsal.kept_bytes for rehearsal in known) + sum(checkpoints[:at_once])
