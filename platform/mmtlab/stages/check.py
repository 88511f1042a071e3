"""`mmtlab check`: validate a job, and list the work that is left with the disk that it needs."""

import shutil
from collections.abc import Sequence
from typing import Any

from mmtlab.errors import InputError
from mmtlab.job.settings import Job
from mmtlab.stages.engine import engine_for
from mmtlab.stages.extract import TEXT, Needs, needs_of
from mmtlab.stages.imagine import by_generator, still_to_draw
from mmtlab.stages.plan import Planner
from mmtlab.stages.preflight import require_metrics, require_models
from mmtlab.stages.run import Run
from mmtlab.tracking.mirror import Tracker
from mmtlab.training.batching import micro_batches
from mmtlab.vision.recipes import recipe_of
from mmtlab.vision.sizes import feature_shape
from mmtlab.workspace import Workspace

PNG_BYTES_PER_PIXEL = 1.6


def check(jobs: Sequence[Job], workspace: Workspace, preview: bool = False) -> dict[str, Any]:
    with Tracker.of(jobs[0], workspace):
        runs = Planner(workspace).plan(jobs)
    pending, warnings = [run for run in runs if not run.evaluated], []
    with engine_for(jobs[0], workspace, inline=False) as engine:
        capacity = engine.admit(runs)
    require_metrics(runs)
    try:
        require_models(pending)
    except InputError as error:  # a login node may be offline where the workers are not
        warnings.append(f"{error}\n`run` refuses the job if it cannot find the model either.")
    if idle := [run.job.train for run in runs if run.job.train.workers > micro_batches(run.job.train)]:
        warnings.append(
            f"An update has {micro_batches(idle[0])} micro-batch(es), so some workers idle. Lower train.batch_tokens."
        )

    drawing = [(group[0], len(still_to_draw(group))) for group in by_generator(pending)]
    needs = needs_of(pending)
    disk = {
        "images": round(
            sum(n * PNG_BYTES_PER_PIXEL * (recipe_of(run.job.imagine).size or 1024) ** 2 for run, n in drawing)
        ),
        "features": sum(_feature_bytes(entry, warnings) for entry in needs),
        "training": sum(
            _training_bytes(run, not index) for index, run in enumerate(r for r in pending if not r.trained)
        ),
    }
    workspace.root.mkdir(parents=True, exist_ok=True)
    if sum(disk.values()) > (free := shutil.disk_usage(workspace.root).free):
        warnings.append(f"The job needs about {sum(disk.values()) / 1e9:.1f} GB, but {free / 1e9:.1f} GB are free.")
    corpus = next((run for run in runs if run.real), runs[0]).corpus
    result = {
        "rows": {split: len(rows) for split, rows in corpus.splits.items()},
        "left_out": corpus.left_out,
        "overlap_with_train": corpus.overlap(),
        "resources": {"cpus": capacity.cpus, "gpus": capacity.gpus},
        "images_to_draw": sum(count for _, count in drawing),
        "images_to_encode": sum(
            len(shard.keys) for entry in needs for shard in entry.missing() if TEXT not in shard.kinds
        ),
        "disk_bytes": disk,
        "runs": [
            {"method": r.job.method, "seed": r.job.seed, "state": _state(r), "dir": workspace.url(r.folder)}
            for r in runs
        ],
        "warnings": warnings,
    }
    if preview:
        from mmtlab.stages.preview import draw_preview

        result["preview"] = draw_preview(runs, max(1, capacity.gpus))
    return result


def _state(run: Run) -> str:
    if run.trained:
        return "done" if run.evaluated else "to evaluate"
    return "to resume" if run.workspace.files(run.folder / "checkpoints") else "to train"


def _feature_bytes(needs: Needs, warnings: list[str]) -> int:
    if not (shards := needs.missing()):
        return 0
    if not (shape := feature_shape(needs.settings.encoder)):
        warnings.append(
            f"The disk estimate leaves out the features of {needs.settings.encoder}, whose shape is unknown."
        )
        return 0
    return sum(2 * len(s.keys) * shape[1] * (shape[0] if kind == "patches" else 1) for s in shards for kind in s.kinds)


def _training_bytes(run: Run, with_checkpoints: bool) -> int:
    """Rough, and from-scratch models only. A run's checkpoints go when it ends, so one run's are counted."""
    job, model, own = run.job, run.job.model, run.job.fusion.model_extra or {}
    layers = model.encoder_layers * 4 + model.decoder_layers * 8
    weights = model.width * (layers * model.width + 2 * model.ffn * (model.encoder_layers + model.decoder_layers))
    weights += model.width * job.subwords.merges * (1 if job.subwords.joint else 2)
    weights += 12 * own.get("blocks", 0) * own.get("width", 0) ** 2
    return 4 * weights * (1 + with_checkpoints * (job.train.average + 7))
