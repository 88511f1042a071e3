"""A method with a token before the encoder, an adapter between its layers, and two losses of its own."""

from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from mmtlab.model.extend import Fusion, ImageProjection, Images, Losses, Memory, Model, Passes, Section, prepend


class Aligned(Fusion):
    loss_weights = {"align": 0.5, "small_states": 0.01}  # the defaults of loss.align and loss.small_states

    class Settings(Section):
        bottleneck: int = 16

    def __init__(self, settings: Settings, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, shape.width, shape.dropout)
        self.down = nn.Linear(shape.width, settings.bottleneck)
        self.up = nn.Linear(settings.bottleneck, shape.width, bias=False)
        nn.init.zeros_(self.up.weight)  # the adapter starts as the identity

    def before_encoder(self, embedded: Tensor, mask: Tensor, images: Images | None) -> tuple[Tensor, Tensor]:
        if images is None:  # the text-only control, or a row without an image
            return embedded, mask
        return prepend(self.project(images.mixed.mean(1, keepdim=True)), embedded, mask)

    def between_layers(self, states: Tensor, mask: Tensor, layer: int, images: Images | None) -> Tensor:
        return states + self.up(self.down(states).relu())

    def forward(self, text: Tensor, mask: Tensor, images: Images) -> Memory:
        sentence = (text * mask[:, :, None])[:, 1:].sum(1)  # (batch, width), without the image's token
        return Memory(text, mask, extras={"image": text[:, 0], "sentence": sentence})

    def losses(self, passes: Passes) -> Losses:
        """It reads no image, so the text-only control keeps it. One value for each target position."""
        return {"small_states": passes.states[0].float().square().mean(-1)}

    def image_losses(self, passes: Passes) -> Losses:
        """One value for each row."""
        extras = passes.memory.extras
        return {"align": 1 - cosine_similarity(extras["image"], extras["sentence"].detach())}
