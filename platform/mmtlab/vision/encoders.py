"""Frozen image encoders, by name, over open_clip and transformers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmtlab.cores import usable_cores
from mmtlab.corpus.images import ImageSource, load_image
from mmtlab.errors import InputError, RunError
from mmtlab.hub import finding_weights, is_open_clip


class Encoder(ABC):
    """Gives `patches` (n, tokens, width) and `pooled` (n, 1, width). CLIP adds the gate's vectors."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.device, self.dtype = device, torch.float16 if device.type == "cuda" else torch.float32
        self.model: Any = model.eval().requires_grad_(False).to(device, self.dtype)

    @abstractmethod
    def pixels(self, image: Image.Image) -> Tensor: ...

    @abstractmethod
    def features(self, pixels: Tensor) -> dict[str, Tensor]: ...

    def texts(self, sentences: Sequence[str]) -> Tensor:
        raise InputError("gate.encoder must be an open_clip model. For no gate, set gate=fixed.")

    @torch.inference_mode()
    def images(self, sources: Sequence[ImageSource], batch: int = 32) -> dict[str, Tensor]:
        """fp16 features on the host. Threads decode the next images while the model runs."""
        parts = []
        with ThreadPoolExecutor(usable_cores()) as pool:
            for block in range(0, len(sources), 16 * batch):
                some = sources[block : block + 16 * batch]
                decoded = pool.map(lambda source: self.pixels(load_image(source)), some)
                for start in range(0, len(some), batch):
                    pixels = torch.stack([next(decoded) for _ in some[start : start + batch]])
                    pixels = pixels.to(self.device, self.dtype, memory_format=torch.channels_last)
                    parts.append({kind: values.half() for kind, values in self.features(pixels).items()})
        whole = {kind: torch.cat([part[kind] for part in parts]) for kind in parts[0]}
        if not whole["patches"].isfinite().all():
            raise RunError("The image encoder gave values that fp16 cannot hold. They were not stored.")
        return {kind: values.cpu() for kind, values in whole.items()}


class OpenClipEncoder(Encoder):
    def __init__(self, name: str, device: torch.device, random_weights: bool) -> None:
        import open_clip

        model_name, weights = f"local-dir:{name}" if Path(name).is_absolute() else name.removeprefix("open_clip:"), None
        if ":" not in model_name:
            model_name, _, weights = model_name.partition("/")
        wanted = {"load_weights": False} if random_weights else {"require_pretrained": True}
        tag = weights if weights and not random_weights else None  # open_clip downloads any that is named
        model, _, self.transform = open_clip.create_model_and_transforms(model_name, tag, **wanted)
        self.tokenizer = open_clip.get_tokenizer(model_name)
        super().__init__(model, device)

    def pixels(self, image: Image.Image) -> Tensor:
        return self.transform(image)

    def features(self, pixels: Tensor) -> dict[str, Tensor]:
        output = self.model.forward_intermediates(
            pixels, image_indices=1, normalize=False, normalize_intermediates=True, image_output_fmt="NLC"
        )
        patches, pooled = output["image_intermediates"][-1] @ self.model.visual.proj, output["image_features"]
        return {
            "patches": patches,
            "pooled": pooled[:, None],
            "unit_patches": normalize(patches.float(), dim=-1).mean(1),
            "unit_pooled": normalize(pooled.float(), dim=-1),
        }

    @torch.inference_mode()
    def texts(self, sentences: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(list(sentences)).to(self.device)
        return torch.cat([self.model.encode_text(part, normalize=True) for part in tokens.split(256)]).half().cpu()


class TransformersEncoder(Encoder):
    def __init__(self, name: str, device: torch.device, random_weights: bool) -> None:
        from transformers import AutoConfig, AutoImageProcessor, AutoModel

        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        self.masks_patches = config.model_type == "vit_mae"
        if self.masks_patches:
            config.mask_ratio = 0.0
        if random_weights:
            model = AutoModel.from_config(config, trust_remote_code=False)
        else:
            model, info = AutoModel.from_pretrained(
                name, config=config, trust_remote_code=False, output_loading_info=True
            )
            tower = "vision_model." if hasattr(model, "vision_model") else ""
            unused = ("pooler.", "num_batches_tracked", "mask_token")
            absent = [
                key for key in info["missing_keys"] if key.startswith(tower) and not any(u in key for u in unused)
            ]
            if absent:
                raise ValueError(f"its files lack {len(absent)} of the weights, such as {absent[0]}")
        self.processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        if config.model_type == "detr":  # it would keep each image's shape, and a shard needs one shape
            side = self.processor.size["shortest_edge"]
            self.processor = type(self.processor).from_pretrained(name, size={"height": side, "width": side})
        super().__init__(getattr(model, "vision_model", model), device)

    def pixels(self, image: Image.Image) -> Tensor:
        return self.processor(images=image, return_tensors="pt")["pixel_values"][0]

    def features(self, pixels: Tensor) -> dict[str, Tensor]:
        options = {}
        if self.masks_patches:  # MAE orders patches by this noise, so rising values keep them in place
            count = (pixels.shape[-1] // self.model.config.patch_size) ** 2
            options["noise"] = torch.arange(count, device=self.device).expand(len(pixels), -1)
        states = self.model(pixel_values=pixels, **options).last_hidden_state
        if states.ndim == 4:
            states = states.flatten(2).transpose(1, 2)
        patches = states[:, -(math.isqrt(states.shape[1]) ** 2) :]  # without class and register tokens
        return {"patches": patches, "pooled": patches.float().mean(1, keepdim=True)}


def load_encoder(name: str, device: torch.device, random_weights: bool = False) -> Encoder:
    with finding_weights(name), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # random weights are the same wherever they are built
        return (OpenClipEncoder if is_open_clip(name) else TransformersEncoder)(name, device, random_weights)
