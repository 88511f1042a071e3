"""FiLM: the pooled image scales and shifts each text state."""

from torch import Tensor, nn

from mmtlab.model.extend import Fusion, ImageProjection, Images, Memory, Model, Section


class Film(Fusion):
    class Settings(Section):
        hidden: int = 128

    def __init__(self, settings: Settings, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, settings.hidden, shape.dropout)
        self.modulate = nn.Linear(settings.hidden, 2 * shape.width)

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        image = self.project(images.mixed.mean(1, keepdim=True))  # (batch, 1, hidden)
        scale, shift = self.modulate(image).chunk(2, -1)
        return Memory(text * (1 + scale) + shift, mask)
