"""A backbone and, for a multimodal method, a fusion."""

import torch
from torch import Tensor, nn

from mmtlab.model.interfaces import Backbone, Fusion, Memory
from mmtlab.model.kernels import Dropout, activation_dtype
from mmtlab.vision.pictures import Images


class Network(nn.Module):
    def __init__(
        self, backbone: Backbone, fusion: Fusion | None, start: int, end: int, feature_dropout: float = 0
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.fusion = fusion
        self.start = start
        self.end = end
        self.feature_dropout = Dropout(feature_dropout)

    @property
    def device(self) -> torch.device:
        return self.backbone.output_weight.device

    @property
    def thread_safe(self) -> bool:
        """Whether threads may run it at once. A class says so itself: a subclass may add what is not safe."""
        parts = [part for part in (self.backbone, self.fusion) if part is not None]
        return all(vars(type(part)).get("thread_safe") for part in parts)

    def encode(self, source: Tensor, mask: Tensor, images: Images | None) -> Memory:
        """Without images the fusion is passed over, which is ImCo's NMT branch."""
        text = self.backbone.encode(source, mask)
        if self.fusion is None or images is None:
            return Memory(text, mask)
        dtype = activation_dtype(self.backbone.output_weight)
        images = images.mapped(lambda features: features.to(dtype))
        if self.training and self.feature_dropout.p:  # one mask for all patches of both images, which OT compares
            kept = self.feature_dropout(torch.ones_like(images.real[:, :1]))
            images = images.mapped(kept.mul)
        return self.fusion(text, mask, images)

    def forward(self, source: Tensor, mask: Tensor, target: Tensor, images: Images | None) -> tuple[Tensor, Memory]:
        """The decoder's state before each target token."""
        memory = self.encode(source, mask, images)
        return self.backbone.decode(nn.functional.pad(target[:, :-1], (1, 0), value=self.start), memory), memory

    def weights(self) -> dict[str, Tensor]:
        """Everything that is saved, a tied tensor under its first name alone."""
        first: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in self.state_dict(keep_vars=True).items():
            first.setdefault(id(tensor), (name, tensor.detach()))
        return dict(first.values())
