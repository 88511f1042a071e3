"""All that can be refused before any compute, beyond the data itself."""

from collections.abc import Sequence

from mmtlab.evaluation.metrics import Scorer
from mmtlab.hub import require_findable
from mmtlab.stages.extract import needs_of
from mmtlab.stages.imagine import by_generator, set_prompts, still_to_draw
from mmtlab.stages.run import Run
from mmtlab.vision.recipes import recipe_of


def require_metrics(runs: Sequence[Run]) -> None:
    for run in runs:
        Scorer(run.job.data.target, run.job.data.tokenized).require(run.job.evaluate.metrics)


def models_needed(runs: Sequence[Run]) -> dict[str, str]:
    """The models that the remaining work loads, each with the file that proves it is there."""
    models: dict[str, str] = {}
    for run in runs:
        if run.job.uses_drawn:
            set_prompts(run, translate=False)
        if run.job.pretrained and not run.trained:
            models |= dict.fromkeys([run.job.pretrained.encoder, run.job.pretrained.decoder], "config.json")
    for group in by_generator(runs):
        if still_to_draw(group):
            recipe = recipe_of(group[0].job.imagine)
            models |= dict.fromkeys(filter(None, [recipe.model, recipe.refiner]), "model_index.json")
    return models | {needs.settings.encoder: "config.json" for needs in needs_of(runs) if needs.missing()}


def require_models(runs: Sequence[Run]) -> None:
    """A wrong encoder name must not come to light after days of drawing."""
    for name, index_file in models_needed(runs).items():
        if not (name.startswith("open_clip:") and any(run.job.vision.random_weights for run in runs)):
            require_findable(name, index_file)
