"""Drawing, beside a diffusers loop."""

from pathlib import Path

from bench import ROOT, Bench, Figures, Skipped, require_installed
from inputs import made_up_pairs, write_jpegs, write_table_job
from mmtlab.job.load import load_jobs
from mmtlab.vision.recipes import recipe_of


def drawing(bench: Bench) -> Figures:
    """SDXL at the paper's settings: whole commands. Try `imagine.compile=true` and `imagine.batch=4`."""
    require_installed("diffusers", "open_clip")
    folder = bench.folder / "drawing"
    images = write_jpegs(bench, folder / "images", bench.count or 48)
    pairs = made_up_pairs(len(images))
    job = write_table_job(folder, pairs, images, method="imco", gate="fixed", vision={"random_weights": True})
    recipe = recipe_of(load_jobs(job, bench.overrides)[0].imagine)
    if not recipe.refiner:
        raise Skipped("The plain loop is written for a base model with a refiner.")
    _require_downloaded(recipe.model)
    _require_downloaded(recipe.refiner)
    ours = bench.run(job, *bench.overrides, "--until", "imagine", workspace="drawing/workspace", inline=True)
    plain = bench.python(ROOT / "benchmarks/plain_drawing.py", job, folder / "plain", *bench.overrides)
    return {
        "images": ours.job.work.images_drawn,
        "plain_images": plain.json,
        "seconds": ours.seconds,
        "plain_seconds": plain.seconds,
        "ratio": plain.seconds / ours.seconds,
    }


def _require_downloaded(model: str) -> None:
    """A download would be timed as drawing."""
    from huggingface_hub import try_to_load_from_cache

    if not Path(model).is_absolute() and not isinstance(try_to_load_from_cache(model, "model_index.json"), str):
        raise Skipped(f"{model} is not in the Hugging Face cache. `mmtlab check --preview` on an ImCo job fetches it.")
