"""All that a method of your own imports. docs/extending.md is the manual."""

from mmtlab.job.fields import Count, Section, Share, Weight
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection, prepend
from mmtlab.model.image_losses import COSINES, contrast, transport
from mmtlab.model.interfaces import Memory
from mmtlab.model.kernels import Dropout
from mmtlab.model.layers import Attention
from mmtlab.model.passes import AcrossRows, Losses, Passes
from mmtlab.model.words import Source
from mmtlab.vision.pictures import Images

__all__ = [
    "COSINES",
    "AcrossRows",
    "Attention",
    "Count",
    "Dropout",
    "Fusion",
    "ImageProjection",
    "Images",
    "Losses",
    "Memory",
    "Model",
    "Passes",
    "Section",
    "Share",
    "Source",
    "Weight",
    "contrast",
    "prepend",
    "transport",
]
