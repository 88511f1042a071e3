"""Random features in the shapes that the presets' encoders give."""

import torch
from torch import Tensor

from mmtlab.job.settings import CLIP, Vision

PATCHES_AND_WIDTH = {
    CLIP: (256, 768),
    "open_clip:ViT-B-32-quickgelu/openai": (49, 512),
    "google/vit-base-patch16-224": (196, 768),
    "microsoft/resnet-50": (49, 2048),
    "microsoft/resnet-101": (49, 2048),
}
DISTINCT = 64  # images; more would take longer to make, and no longer to train on


def feature_shape(vision: Vision) -> tuple[int, int]:
    patches, width = PATCHES_AND_WIDTH[vision.encoder]
    return 1 if vision.pooled else patches, width


def random_features(vision: Vision, count: int, seed: int) -> Tensor:
    """(count, patches, width), in fp16."""
    generator = torch.Generator().manual_seed(seed)
    distinct = torch.randn(min(count, DISTINCT), *feature_shape(vision), generator=generator).half()
    return distinct[torch.arange(count) % DISTINCT]
