"""The kinds of feature that an encoder gives. Each names a folder of the store, so its meaning never changes."""

import json
from pathlib import Path

from mmtlab.hub import is_open_clip
from mmtlab.job.settings import Gate, Vision

PATCHES = "patches"
GRID = "grid"  # followed by its side: the patches' means over that grid
EMBEDDING = "embedding"  # the model's own vector for the whole image
POOLED = "pooled"  # from open_clip that same vector, and from transformers the mean of the patches

# For the gate and for retrieval, where one dot product is a cosine with a sentence.
UNIT_EMBEDDING = "unit_pooled"
UNIT_PATCHES = "unit_patches"  # the mean of the unit patches
TEXT = "text"


def feature_kind(vision: Vision) -> str:
    """What the fusion reads."""
    if not vision.pooled:
        return f"{GRID}{vision.grid}" if vision.grid else PATCHES
    if vision.pooled == "mean":
        return f"{GRID}1" if is_open_clip(vision.encoder) else POOLED
    return POOLED if _pooled_is_embedding(vision.encoder) else EMBEDDING


def gate_kind(gate: Gate) -> str:
    return UNIT_EMBEDDING if gate.pooled else UNIT_PATCHES


def _pooled_is_embedding(name: str) -> bool:
    """Where the two are one, features and runs that are stored under the older name stay in use.

    It is told without the network, so a ResNet under another hub name is merely extracted under the newer one.
    """
    if is_open_clip(name) or name.startswith("microsoft/resnet-"):
        return True
    config = Path(name) / "config.json"
    return config.is_absolute() and config.is_file() and json.loads(config.read_bytes()).get("model_type") == "resnet"
