"""Text to image with diffusers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from mmtlab.files import fingerprint
from mmtlab.hub import finding_weights
from mmtlab.vision.recipes import Recipe


def _variant_in(model: str) -> str | None:
    """fp16, for a folder with a part that has only such files, as a download of SDXL's smaller files leaves it."""
    weights = [file for pattern in ("*/*.safetensors", "*/*.bin") for file in Path(model).glob(pattern)]
    half = {file.parent for file in weights if ".fp16" in file.name}
    plain = {file.parent for file in weights if file.name.count(".") == 1}
    return "fp16" if half - plain else None


class Painter:
    """A base model and an optional refiner, both resident on the device."""

    def __init__(self, recipe: Recipe, device: torch.device, compile: bool = False) -> None:
        from diffusers import DiffusionPipeline, StableDiffusionXLImg2ImgPipeline
        from diffusers.utils import logging

        logging.disable_progress_bar()
        self.recipe = recipe
        dtype = torch.float16 if device.type == "cuda" else torch.float32
        with finding_weights(recipe.model):
            # A watermark would reach the features, and the safety checker swaps in black images.
            plain = {"add_watermarker": False, "safety_checker": None, "requires_safety_checker": False}
            variant = recipe.variant or _variant_in(recipe.model)
            self.base = DiffusionPipeline.from_pretrained(
                recipe.model, trust_remote_code=False, dtype=dtype, variant=variant, **plain
            )
        self.refiner: Any = None
        if recipe.refiner:
            with finding_weights(recipe.refiner):
                shared = {"vae": self.base.vae, "text_encoder_2": self.base.text_encoder_2, "add_watermarker": False}
                variant = recipe.variant or _variant_in(recipe.refiner)
                self.refiner = StableDiffusionXLImg2ImgPipeline.from_pretrained(
                    recipe.refiner, dtype=dtype, variant=variant, **shared
                )
        for pipeline in filter(None, (self.base, self.refiner)):
            pipeline.to(device).set_progress_bar_config(disable=True)
            pipeline.vae.enable_slicing()
            if compile:
                pipeline.unet.to(memory_format=torch.channels_last).compile(mode="max-autotune")

    def too_long(self, prompts: Sequence[str]) -> int:
        """How many prompts the text encoder cuts."""
        tokenizer = self.base.tokenizer
        return sum(len(ids) > tokenizer.model_max_length for ids in tokenizer(list(prompts), verbose=False).input_ids)

    @torch.inference_mode()
    def draw(self, prompts: Sequence[str]) -> list[Image.Image | None]:
        """One image a prompt, the same in any batch; None where the model gave NaN."""
        recipe = self.recipe
        seeds = [int(fingerprint(prompt, recipe.seed, length=15), 16) for prompt in prompts]
        common = {
            "prompt": list(prompts),
            "num_inference_steps": recipe.steps,
            "guidance_scale": recipe.guidance,
            "generator": [torch.Generator().manual_seed(seed) for seed in seeds],
        }
        size = {"height": recipe.size, "width": recipe.size}
        if self.refiner:
            latents = self.base(**common, **size, denoising_end=recipe.split, output_type="latent").images
            pixels = self.refiner(**common, image=latents, denoising_start=recipe.split, output_type="pt").images
        else:
            pixels = self.base(**common, **size, output_type="pt").images
        return [
            to_pil_image(image.mul(255).round().byte()) if image.isfinite().all() else None
            for image in pixels.float().cpu()
        ]
