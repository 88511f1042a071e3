"""All that can be refused before any compute, beyond the data itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from mmtlab import progress
from mmtlab.engines.engine import Engine, Task
from mmtlab.engines.resources import Capacity, Demand
from mmtlab.engines.worker import Failure, Worker
from mmtlab.hub import require_findable
from mmtlab.runs.results import Rehearsal
from mmtlab.runs.run import Run, first_of_each
from mmtlab.stages.extract import extractions
from mmtlab.stages.imagine import by_generator, still_to_draw
from mmtlab.stages.score import scorer_of
from mmtlab.vision.recipes import recipe_of


def admit(runs: Sequence[Run], engine: Engine, per_gpu: int | None = None) -> Capacity:
    demands = [Demand.of(run.job.train, per_gpu) for run in runs]
    return engine.admit(demands, [path for run in runs for path in run.local_files()])


def require_metrics(runs: Sequence[Run]) -> None:
    for run in runs:
        scorer_of(run.job).require(run.job.evaluate.metrics)


def require_models(runs: Sequence[Run]) -> None:
    """A wrong encoder name must not come to light after days of drawing."""
    for name, index_file in _models_needed(runs).items():
        if not (name.startswith("open_clip:") and any(run.job.vision.random_weights for run in runs)):
            require_findable(name, index_file)


def _models_needed(runs: Sequence[Run]) -> dict[str, str]:
    """The models that the remaining work loads, each with the file that proves it is there."""
    models: dict[str, str] = {}
    for run in runs:
        if run.job.pretrained and not run.folder.trained:
            models |= dict.fromkeys(run.job.pretrained.parts.values(), "config.json")
    for group in by_generator(runs):
        if still_to_draw(group):
            recipe = recipe_of(group[0].job.imagine)
            models |= dict.fromkeys(filter(None, [recipe.model, recipe.refiner]), "model_index.json")
    return models | {each.settings.encoder: "config.json" for each in extractions(runs) if each.missing()}


def rehearsals(runs: Sequence[Run], engine: Engine) -> Iterator[tuple[Run, Rehearsal | Failure]]:
    """Rehearse one seed of each of these runs. Their subwords must be prepared."""
    distinct = first_of_each(runs, lambda run: run.settings_id)
    if not distinct:
        return
    tasks = [Task(run.label, partial(_rehearse, run), replace(Demand.of(run.job.train), workers=1)) for run in distinct]
    with progress.bar("rehearse", len(tasks), "methods") as bar:
        for index, outcome in engine.execute(tasks, lambda index, event: None):
            bar.update()
            yield distinct[index], outcome


def _rehearse(run: Run, worker: Worker) -> Rehearsal:
    from mmtlab.stages.rehearse import rehearse  # PyTorch is imported on the worker alone

    return rehearse(run, worker)
