"""An image for each of a job's training rows, one at a time, by a diffusers loop. Prints their number."""

import sys
from pathlib import Path

import torch
from diffusers import DiffusionPipeline

from mmtlab.corpus.text import read_lines
from mmtlab.job.load import load_jobs
from mmtlab.vision.recipes import recipe_of


def draw(job_file: str, output: str, *overrides: str) -> int:
    job = load_jobs(job_file, overrides)[0]
    recipe = recipe_of(job.imagine)
    gpu = torch.cuda.is_available()
    options = {"dtype": torch.float16 if gpu else torch.float32, "variant": recipe.variant, "add_watermarker": False}
    base = DiffusionPipeline.from_pretrained(recipe.model, **options)
    shared = {"vae": base.vae, "text_encoder_2": base.text_encoder_2}
    refiner = DiffusionPipeline.from_pretrained(recipe.refiner, **shared, **options)
    for pipeline in (base, refiner):
        pipeline.to("cuda" if gpu else "cpu").set_progress_bar_config(disable=True)
    prompts = [line.split("\t")[0] for line in read_lines(job.data.train[0].table)[1:]]
    size = {"height": recipe.size, "width": recipe.size}
    Path(output).mkdir()
    for number, prompt in enumerate(prompts):
        common = {"prompt": prompt, "num_inference_steps": recipe.steps, "guidance_scale": recipe.guidance}
        latents = base(**common, **size, denoising_end=recipe.split, output_type="latent").images
        image = refiner(**common, image=latents, denoising_start=recipe.split).images[0]
        image.save(Path(output, f"{number}.png"))
    return len(prompts)


if __name__ == "__main__":
    print(draw(*sys.argv[1:]))
