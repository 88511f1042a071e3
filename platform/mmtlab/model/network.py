"""A backbone and, for any method but a plain Transformer, a fusion."""

import torch
from torch import Tensor, nn

from mmtlab.model.batch import Batch
from mmtlab.model.fusion import Fusion
from mmtlab.model.interfaces import Backbone, Memory
from mmtlab.model.kernels import Dropout
from mmtlab.model.onset import Onset
from mmtlab.model.text_path import AsPretrained
from mmtlab.model.words import Words
from mmtlab.products import activation_dtype
from mmtlab.vision.pictures import Images


class Network(nn.Module):
    def __init__(
        self,
        backbone: Backbone,
        fusion: Fusion | None,
        start: int,
        end: int,
        feature_dropout: float = 0,
        onset: Onset | None = None,
        words: Words | None = None,  # for a fusion that changes the training source
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.fusion = fusion
        self.start = start
        self.end = end
        self.feature_dropout = Dropout(feature_dropout)
        self.onset = onset
        self.words = words
        self.falls_back_on_frozen = False  # when it translates without images

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def thread_safe(self) -> bool:
        """Whether threads may run it at once. A class says so itself: a subclass may add what is not safe."""
        parts = [part for part in (self.backbone, self.fusion) if part is not None]
        return all(vars(type(part)).get("thread_safe") for part in parts)

    def encode(self, source: Tensor, mask: Tensor, images: Images | None) -> Memory:
        """Without images only the fusion's text side runs, which is ImCo's NMT branch."""
        fusion = self.fusion
        if fusion is None:
            return Memory(self.backbone.encode(self.backbone.embed_source(source), mask), mask)
        images = images and self._prepared(images)
        embedded, mask = fusion.before_encoder(self.backbone.embed_source(source), mask, images)

        def after_layer(states: Tensor, layer: int) -> Tensor:
            return fusion.between_layers(states, mask, layer, images)

        text = self.backbone.encode(embedded, mask, after_layer if fusion.defines("between_layers") else None)
        if images is None:
            return Memory(text, mask)
        fused = fusion(text, mask, images)
        return self.onset(text, mask, fused) if self.onset else fused

    def forward(self, batch: Batch) -> tuple[Tensor, Memory]:
        """The decoder's state before each target token, (rows, target length, width)."""
        memory = self.encode(batch.source, batch.source_mask, batch.images)
        return self.backbone.decode(self._previous(batch), memory), memory

    def for_training(self, batch: Batch) -> Batch:
        """The batch with the source that the method takes its translation loss on."""
        if self.fusion is None or self.words is None:
            return batch
        source = self.fusion.training_source(self.words(batch.source, batch.source_mask))
        return batch._replace(source=source.tokens, source_mask=source.mask)

    def as_pretrained(self) -> "Network":
        """The pre-trained translator alone, on the same weights."""
        return Network(AsPretrained(self.backbone), None, self.start, self.end)

    def text_path(self) -> "Network":
        """What translates when there is no image."""
        return self.as_pretrained() if self.falls_back_on_frozen else self

    def weights(self, published_too: bool = False) -> dict[str, Tensor]:
        """Everything that is saved, a tied tensor under its first name alone."""
        parts = [] if published_too else self.backbone.published()
        states = [part.state_dict(keep_vars=True) for part in parts]
        left_out = {id(tensor) for state in states for name, tensor in state.items() if ".lora_" not in name}
        first: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in self.state_dict(keep_vars=True).items():
            if id(tensor) not in left_out:
                first.setdefault(id(tensor), (name, tensor.detach()))
        return dict(first.values())

    def _prepared(self, images: Images) -> Images:
        dtype = activation_dtype(next(self.parameters()))
        images = images.mapped(lambda features: features.to(dtype))
        if self.training and self.feature_dropout.p:  # one mask for all patches of both images, which OT compares
            kept = self.feature_dropout(torch.ones_like(images.real[:, :1]))
            images = images.mapped(kept.mul)
        return images

    def _previous(self, batch: Batch) -> Tensor:
        if batch.start is not None:
            return torch.cat([batch.start[:, None], batch.target[:, :-1]], 1)
        return nn.functional.pad(batch.target[:, :-1], (1, 0), value=self.start)
