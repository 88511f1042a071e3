"""SAMMT: the pooled image is one more token. Its losses tie a pass on the real image to one on the drawn."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.image_losses import COSINES, transport
from mmtlab.model.interfaces import Memory
from mmtlab.model.kernels import Dropout
from mmtlab.model.layers import EncoderLayer
from mmtlab.model.passes import Losses, Passes
from mmtlab.vision.pictures import Images


class Sammt(Fusion):
    thread_safe = True
    loss_weights = {"ot": 0}
    logged = COSINES

    def __init__(self, settings: Section, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, shape.width)
        self.dropout = Dropout(shape.dropout)
        self.layer = EncoderLayer(shape)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        images = images.mapped(lambda features: self.project(features.mean(1, keepdim=True)))
        mask = pad(mask, (0, 1), value=True)
        return Memory(self.layer(torch.cat([text, self.dropout(images.mixed)], 1), mask), mask, pair=images.pair)

    def image_losses(self, passes: Passes) -> Losses:
        return transport(passes)
