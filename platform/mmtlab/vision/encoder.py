"""What every frozen image encoder does: from image files to the kinds of feature that are asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, normalize

from mmtlab.cores import usable_cores
from mmtlab.corpus.images import ImageSource, load_image
from mmtlab.errors import InputError, RunError
from mmtlab.lanes import open_lanes
from mmtlab.vision import kinds

SENTENCES_AT_ONCE = 32


class Outputs(NamedTuple):
    """One forward pass of an image encoder."""

    patches: Tensor  # (images, patches, width)
    embedding: Tensor  # (images, its width): the model's own vector for the whole image
    pooled: Tensor  # (images, its width): see kinds.POOLED
    joint_patches: Tensor | None  # (images, patches, embedding's width): in the space shared with text


class Encoder(ABC):
    reads_text: bool  # whether it also embeds sentences, in the space of its image embedding
    cpu_batch = 4  # images; more only push the activations out of the cache

    def __init__(self, name: str, model: nn.Module, device: torch.device) -> None:
        self.name = name
        self.device = device
        self.dtype = torch.float16 if device.type == "cuda" else torch.float32
        self.model: Any = model.eval().requires_grad_(False).to(device, self.dtype)

    @abstractmethod
    def pixels(self, image: Image.Image) -> Tensor: ...

    @abstractmethod
    def outputs(self, pixels: Tensor) -> Outputs: ...

    @abstractmethod
    def embed_text(self, sentences: list[str]) -> Tensor: ...

    @torch.inference_mode()
    def images(self, sources: Sequence[ImageSource], wanted: Collection[str], batch: int = 32) -> dict[str, Tensor]:
        """Each wanted kind of feature, in fp16 on the host."""
        if self.device.type == "cpu":
            parts = self._on_lanes(sources, wanted, min(batch, self.cpu_batch))
        else:
            parts = self._on_gpu(sources, wanted, batch)
        whole = {kind: torch.cat([part[kind] for part in parts]) for kind in wanted}
        if not all(values.isfinite().all() for values in whole.values()):
            raise RunError("The image encoder gave values that fp16 cannot hold. They were not stored.")
        return {kind: values.cpu() for kind, values in whole.items()}

    def texts(self, sentences: Sequence[str]) -> Tensor:
        """(sentences, width): unit vectors, in fp16 on the host."""
        self._require_text()

        def embed(start: int) -> Tensor:
            with torch.inference_mode():
                vectors = self.embed_text(list(sentences[start : start + SENTENCES_AT_ONCE]))
            return normalize(vectors.float(), dim=-1).half()

        return torch.cat([embed(start) for start in range(0, len(sentences), SENTENCES_AT_ONCE)]).cpu()

    def _on_lanes(self, sources: Sequence[ImageSource], wanted: Collection[str], batch: int) -> list[dict[str, Tensor]]:
        """Each core decodes and encodes a few images of its own, so that none waits for another."""

        def encode(some: Sequence[ImageSource]) -> dict[str, Tensor]:
            return self._features([self.pixels(load_image(source)) for source in some], wanted)

        batches = [sources[start : start + batch] for start in range(0, len(sources), batch)]
        with open_lanes(len(batches)) as lanes:
            return list(lanes(encode, batches))

    def _on_gpu(self, sources: Sequence[ImageSource], wanted: Collection[str], batch: int) -> list[dict[str, Tensor]]:
        """Threads decode the next images while the model runs."""
        parts = []
        with ThreadPoolExecutor(usable_cores()) as pool:
            for block in range(0, len(sources), 16 * batch):
                some = sources[block : block + 16 * batch]
                decoded = pool.map(lambda source: self.pixels(load_image(source)), some)
                for start in range(0, len(some), batch):
                    parts.append(self._features([next(decoded) for _ in some[start : start + batch]], wanted))
        return parts

    def _features(self, pixels: list[Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
        stacked = torch.stack(pixels)
        layout = torch.channels_last if stacked.ndim == 4 else torch.contiguous_format
        with torch.inference_mode():
            outputs = self.outputs(stacked.to(self.device, self.dtype, memory_format=layout))
            return {kind: self._feature(outputs, kind).half() for kind in wanted}

    def _feature(self, outputs: Outputs, kind: str) -> Tensor:
        if kind == kinds.PATCHES:
            return outputs.patches
        if kind == kinds.POOLED:
            return outputs.pooled[:, None]
        if kind == kinds.EMBEDDING:
            return outputs.embedding[:, None]
        if kind.startswith(kinds.GRID):
            return _coarser(outputs.patches, int(kind.removeprefix(kinds.GRID)))
        self._require_text()
        if kind == kinds.UNIT_EMBEDDING:
            return normalize(outputs.embedding.float(), dim=-1)
        if outputs.joint_patches is None:
            raise InputError(f"'{self.name}' cannot compare single patches with a sentence. Set gate.pooled: true.")
        return normalize(outputs.joint_patches.float(), dim=-1).mean(1)

    def _require_text(self) -> None:
        if not self.reads_text:
            raise InputError(
                f"'{self.name}' has no text encoder. gate.encoder must be an image-text model, such as CLIP or SigLIP. "
                "For no gate, set gate=fixed."
            )


def _coarser(patches: Tensor, side: int) -> Tensor:
    """(images, side², width): the patches' means over a coarser square grid."""
    own_side = math.isqrt(patches.shape[1])
    if own_side**2 != patches.shape[1] or side > own_side:
        raise InputError(f"vision.grid is {side}, but the encoder's {patches.shape[1]} patches give no such grid.")
    grid = patches.float().mT.unflatten(2, (own_side, own_side))  # (images, width, rows, columns)
    return adaptive_avg_pool2d(grid, side).flatten(2).mT
