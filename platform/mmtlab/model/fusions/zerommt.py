"""ZeroMMT (Futeral et al. 2024): a frozen translator learns to fill hidden words in from the image.

It uses only what docs/extending.md offers to any method.
"""

import torch
from torch import Tensor

from mmtlab.model.extend import Fusion, ImageProjection, Images, Losses, Model, Passes, Section, Share, Source, prepend


class ZeroMMT(Fusion):
    loss_weights = {"frozen_kl": 1.0}
    falls_back_on_frozen = True

    class Settings(Section):
        hidden_words: Share = 0.25
        """The share of source words to hide, afresh each time."""

    def __init__(self, settings: Settings, shape: Model, image_width: int) -> None:
        super().__init__(settings, shape, image_width)
        self.project = ImageProjection(image_width, shape.width)

    def training_source(self, source: Source) -> Source:
        return source.hiding(torch.rand(source.tokens.shape, device=source.tokens.device) < self.settings.hidden_words)

    def before_encoder(self, embedded: Tensor, mask: Tensor, images: Images | None) -> tuple[Tensor, Tensor]:
        if images is None:
            return embedded, mask
        return prepend(self.project(images.mixed.mean(1, keepdim=True)), embedded, mask)

    def losses(self, passes: Passes) -> Losses:
        """On the whole sentence, the model must stay the translator that it was."""
        return {"frozen_kl": passes.divergence(passes.frozen(), passes.again(passes.batch.images))}
