"""The doubly-attentive decoder: each layer attends to the text and to the image, and sums both."""

from torch import Tensor

from mmtlab.job.fields import Section
from mmtlab.job.settings import Model
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.interfaces import Memory
from mmtlab.vision.pictures import Images


class DoublyAttentive(Fusion):
    thread_safe = True
    decoder_reads_image = True

    def __init__(self, settings: Section, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, shape.width, shape.dropout)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        return Memory(text, mask, image=self.project(images.mixed))
