"""Frozen image and image-text encoders, by name, over open_clip and transformers."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from mmtlab.hub import finding_weights, is_open_clip
from mmtlab.vision.encoder import Encoder, Outputs
from mmtlab.vision.tuning import tune_for_cpu

UNUSED_WEIGHTS = ("pooler.", "num_batches_tracked", "mask_token")  # a model's files may lack these


class OpenClipEncoder(Encoder):
    reads_text = True

    def __init__(self, name: str, device: torch.device, random_weights: bool) -> None:
        import open_clip

        self.model_name = f"local-dir:{name}" if Path(name).is_absolute() else name.removeprefix("open_clip:")
        weights = None
        if ":" not in self.model_name:
            self.model_name, _, weights = self.model_name.partition("/")
        wanted = {"load_weights": False} if random_weights else {"require_pretrained": True}
        tag = weights if weights and not random_weights else None  # open_clip downloads any that is named
        model, _, self.transform = open_clip.create_model_and_transforms(self.model_name, tag, **wanted)
        super().__init__(name, model, device)
        # Its own ViT ends in a norm and a projection that also suit each patch, unless it pools by attention.
        self.pools_by_attention = getattr(model.visual, "attn_pool", None) is not None
        self.projection = None if self.pools_by_attention else getattr(model.visual, "proj", None)

    def pixels(self, image: Image.Image) -> Tensor:
        return self.transform(image)

    def outputs(self, pixels: Tensor) -> Outputs:
        output = self.model.visual.forward_intermediates(
            pixels, indices=1, normalize_intermediates=not self.pools_by_attention, output_fmt="NCHW"
        )
        patches = output["image_intermediates"][-1].flatten(2).mT
        if self.projection is not None:
            patches = patches @ self.projection
        embedding = output["image_features"]
        return Outputs(patches, embedding, embedding, _if_as_wide(patches, embedding))

    def embed_text(self, sentences: list[str]) -> Tensor:
        return self.model.encode_text(self.tokenizer(sentences).to(self.device))

    @cached_property
    def tokenizer(self) -> Any:
        import open_clip

        with finding_weights(self.name):
            return open_clip.get_tokenizer(self.model_name)


class TransformersEncoder(Encoder):
    def __init__(self, name: str, device: torch.device, random_weights: bool) -> None:
        from transformers import AutoConfig, AutoImageProcessor

        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        self.family = config.model_type
        if self.family == "vit_mae":
            config.mask_ratio = 0.0
        model, missing = _transformers_model(name, config, random_weights)
        tower = "vision_model." if hasattr(model, "vision_model") else ""
        if absent := [key for key in missing if key.startswith(tower) and not any(u in key for u in UNUSED_WEIGHTS)]:
            raise ValueError(f"its files lack {len(absent)} of the weights, such as {absent[0]}")
        self.has_pooler = not any("pooler." in key for key in missing)
        self.reads_text = hasattr(model, "get_image_features") and hasattr(model, "get_text_features") and not missing
        self.processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        if self.family == "detr":  # it would keep each image's shape, and a shard needs one shape
            side = self.processor.size["shortest_edge"]
            self.processor = type(self.processor).from_pretrained(name, size={"height": side, "width": side})
        super().__init__(name, model if self.reads_text else getattr(model, "vision_model", model), device)
        if device.type == "cpu":
            tune_for_cpu(self.model, self.family)
        if self.family == "resnet":
            self.cpu_batch = 16  # with fewer, PyTorch on one thread takes a slow route for 1×1 convolutions

    def pixels(self, image: Image.Image) -> Tensor:
        if self.family == "siglip2":  # as DETR; a square fills its budget of patches
            image = image.resize((max(image.size),) * 2)
        return self.processor(images=image, return_tensors="pt")["pixel_values"][0]

    def outputs(self, pixels: Tensor) -> Outputs:
        forward = self.model.get_image_features if self.reads_text else self.model
        output = forward(pixel_values=pixels, **self._other_inputs(pixels))
        states = output.last_hidden_state
        if states.ndim == 4:
            states = states.flatten(2).mT
        patches = states[:, -(math.isqrt(states.shape[1]) ** 2) :]  # without class and register tokens
        mean = patches.float().mean(1)
        embedding = mean
        if self.has_pooler and getattr(output, "pooler_output", None) is not None:
            embedding = output.pooler_output.flatten(1)
        elif patches.shape != states.shape and self.family != "vit_mae":  # MAE never trains its class token
            embedding = states[:, 0]
        return Outputs(patches, embedding, mean, _if_as_wide(self._projected(patches), embedding))

    def embed_text(self, sentences: list[str]) -> Tensor:
        longest = min(self.tokenizer.model_max_length, self.model.config.text_config.max_position_embeddings)
        options = {"truncation": True, "max_length": longest, "split_special_tokens": True, "return_tensors": "pt"}
        if self.family.startswith("siglip"):  # it was trained on padded text with no mask, and reads the last position
            tokens = self.tokenizer(sentences, padding="max_length", return_attention_mask=False, **options)
        else:
            tokens = self.tokenizer(sentences, padding=True, **options)
        return self.model.get_text_features(**tokens.to(self.device)).pooler_output

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with finding_weights(self.name):
            return AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)

    def _other_inputs(self, pixels: Tensor) -> dict[str, Tensor]:
        if self.family == "vit_mae":  # it orders patches by this noise, so rising values keep them in place
            count = (pixels.shape[-1] // self.model.config.patch_size) ** 2
            return {"noise": torch.arange(count, device=self.device).expand(len(pixels), -1)}
        if self.family == "siglip2":  # its pixels are (images, patches, values)
            return {
                "pixel_attention_mask": torch.ones(pixels.shape[:2], dtype=torch.int32, device=self.device),
                "spatial_shapes": torch.full((len(pixels), 2), math.isqrt(pixels.shape[1])),
            }
        return {}

    def _projected(self, patches: Tensor) -> Tensor:
        """Each patch through the layers that turn the class token into the embedding, where there are such."""
        if not hasattr(self.model, "visual_projection") or not hasattr(self.model.vision_model, "post_layernorm"):
            return patches
        return self.model.visual_projection(self.model.vision_model.post_layernorm(patches))


def _transformers_model(name: str, config: Any, random_weights: bool) -> tuple[Any, list[str]]:
    """The model, and the weights that its files lack."""
    from transformers import AutoModel

    if random_weights:
        return AutoModel.from_config(config, trust_remote_code=False), []
    model, info = AutoModel.from_pretrained(name, config=config, trust_remote_code=False, output_loading_info=True)
    return model, sorted(info["missing_keys"])


def _if_as_wide(patches: Tensor, embedding: Tensor) -> Tensor | None:
    return patches if patches.shape[-1] == embedding.shape[-1] else None


def load_encoder(name: str, device: torch.device, random_weights: bool = False) -> Encoder:
    with finding_weights(name), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # random weights are the same wherever they are built
        return (OpenClipEncoder if is_open_clip(name) else TransformersEncoder)(name, device, random_weights)
