"""Decoding that draws on a model's text path: guidance, and the frozen translator under its adapters."""

from torch import Tensor

from mmtlab.model.interfaces import AfterLayer, Backbone, Decoding, Memory, Survivors


def guided(text: Tensor, image: Tensor, guidance: float) -> Tensor:
    """The states whose softmax is that of log p_text + γ(log p_image − log p_text), since logits are linear in them."""
    return text.lerp(image, guidance)


class GuidedDecoding:
    def __init__(self, text: Decoding, image: Decoding, guidance: float) -> None:
        self.text = text
        self.image = image
        self.guidance = guidance

    def step(self, tokens: Tensor) -> Tensor:
        return guided(self.text.step(tokens), self.image.step(tokens), self.guidance)

    def select(self, survivors: Survivors) -> None:
        self.text.select(survivors)
        self.image.select(survivors)


class AsPretrained(Backbone):
    """A backbone as it was before any training. It has no weights of its own."""

    def __init__(self, trained: Backbone) -> None:
        super().__init__()
        self.trained = trained
        self.width = trained.width
        self.longest = trained.longest

    @property
    def output_weight(self) -> Tensor:
        return self.trained.output_weight

    def embed_source(self, source: Tensor) -> Tensor:
        return self.trained.embed_source(source)

    def encode(self, embedded: Tensor, mask: Tensor, after_layer: AfterLayer | None = None) -> Tensor:
        with self.trained.as_pretrained():
            return self.trained.encode(embedded, mask, after_layer)

    def decode(self, previous: Tensor, memory: Memory) -> Tensor:
        with self.trained.as_pretrained():
            return self.trained.decode(previous, memory)

    def start(self, memory: Memory) -> Decoding:
        return _DecodingAsPretrained(self.trained, self.trained.start(memory))


class _DecodingAsPretrained:
    def __init__(self, backbone: Backbone, decoding: Decoding) -> None:
        self.backbone = backbone
        self.decoding = decoding

    def step(self, tokens: Tensor) -> Tensor:
        with self.backbone.as_pretrained():
            return self.decoding.step(tokens)

    def select(self, survivors: Survivors) -> None:
        self.decoding.select(survivors)
