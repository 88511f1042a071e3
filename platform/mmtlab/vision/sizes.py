"""The shape of an encoder's patches, from its config alone, for estimates of disk."""

from pathlib import Path

from mmtlab.errors import InputError
from mmtlab.hub import finding_weights, is_open_clip


def feature_shape(name: str) -> tuple[int, int] | None:
    """(patches, width), or None where the config cannot be had or is of an unknown kind."""
    try:
        with finding_weights(name):
            return _open_clip(name) if is_open_clip(name) else _transformers(name)
    except (InputError, AttributeError, TypeError):
        return None


def _open_clip(name: str) -> tuple[int, int]:
    from open_clip import get_model_config

    model = f"local-dir:{name}" if Path(name).is_absolute() else name.removeprefix("open_clip:")
    config = get_model_config(model if ":" in model else model.partition("/")[0])
    return (config["vision_cfg"]["image_size"] // config["vision_cfg"]["patch_size"]) ** 2, config["embed_dim"]


def _transformers(name: str) -> tuple[int, int]:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config = getattr(config, "vision_config", config)
    if config.model_type == "detr":
        return config.num_queries, config.d_model
    if hasattr(config, "depths"):  # ResNet and Swin end on a grid of 7 x 7
        return 49, config.hidden_sizes[-1] if config.model_type == "resnet" else config.hidden_size
    return ((224 if config.model_type == "dinov2" else config.image_size) // config.patch_size) ** 2, config.hidden_size
