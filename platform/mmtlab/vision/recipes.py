"""What decides a drawn picture: the generator's recipe and the prompt."""

import html
import re
from dataclasses import dataclass, replace

from mmtlab.job.settings import Imagine


@dataclass(frozen=True)
class Recipe:
    model: str
    refiner: str | None = None
    steps: int = 50
    size: int | None = None  # the model's own
    guidance: float = 7.5
    variant: str | None = None  # half-precision files, where the repository is known to have them
    split: float = 0.5
    seed: int = 0


SDXL = "stabilityai/stable-diffusion-xl-{}-1.0"
RECIPES = {
    "sdxl": Recipe(SDXL.format("base"), SDXL.format("refiner"), steps=100, size=1024, variant="fp16"),
    "sd14": Recipe("CompVis/stable-diffusion-v1-4", size=512),
    "sd15": Recipe("stable-diffusion-v1-5/stable-diffusion-v1-5", size=512),
    "turbo": Recipe("stabilityai/sdxl-turbo", steps=4, size=512, guidance=0.0, variant="fp16"),
}


def recipe_of(settings: Imagine) -> Recipe:
    recipe = RECIPES.get(settings.generator, Recipe(settings.generator))
    given = settings.model_dump(
        include={"model", "refiner", "steps", "size", "guidance", "split", "seed"}, exclude_none=True
    )
    if given.get("refiner") == "none":
        given["refiner"] = None
    if given.get("model") or given.get("refiner"):
        given["variant"] = None
    return replace(recipe, **given)


def prompt_of(sentence: str, tokenized: bool) -> str:
    """The sentence as a generator and CLIP expect it: without Moses's escapes and loose punctuation."""
    return re.sub(r" (?=[.,!?;:]|'\w)", "", html.unescape(sentence)) if tokenized else sentence
