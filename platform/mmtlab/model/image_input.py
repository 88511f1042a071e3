"""From the images of lines to translate to the features that a stored model takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mmtlab import progress
from mmtlab.corpus.stream import Line
from mmtlab.corpus.text import require_file
from mmtlab.errors import InputError, RunError
from mmtlab.model.card import Card
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.kinds import PATCHES, POOLED, gate_kind
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.recipes import recipe_of
from mmtlab.vision.table import FeatureTable, ready_features

if TYPE_CHECKING:
    from mmtlab.corpus.images import ImageSource
    from mmtlab.vision.encoder import Encoder

# Lines in memory at once. The more there are, the better they sort into batches of one length.
LINES_OF_TEXT = 8192
LINES_WITH_IMAGES = 512
LINES_TO_DRAW = 16
READY_BYTES = 64 << 20


@dataclass(frozen=True)
class GivenImages:
    """What comes with the lines."""

    real: bool = False
    drawn: bool = False
    draw: bool = False  # with the model's generator
    features: Path | None = None
    rows: int = 0  # that `features` must have

    @property
    def any(self) -> bool:
        return self.real or self.drawn or self.draw or self.features is not None


@dataclass
class ImageInput:
    card: Card
    device: torch.device
    encoders: Callable[[str, bool], Encoder]  # by name, and whether the weights are random
    to_prompts: Callable[[list[str]], list[str]]

    def require(self, given: GivenImages) -> None:
        """Refuse, before any line is read, images that do not suit the model."""
        card = self.card
        if not card.image_width:
            return
        if not given.any:
            if not card.works_without_images:
                option = "--features" if card.ready_features else "--images"
                raise InputError(
                    f"'{card.method}' was trained with an image for every sentence, and cannot be trusted without. "
                    f"Give {option}, or use a text-only model or one that was also trained without images."
                )
            progress.say(f"No images were given, so '{card.method}' translates from the text alone.")
        elif given.features:
            require_file(given.features)
            if (width := ready_features(given.features, given.rows).shape[-1]) != card.image_width:
                raise InputError(f"The features are {width} wide, but the model takes {card.image_width}.")
        elif (given.draw or given.drawn) and not card.imagine:
            raise InputError(f"The method '{card.method}' was trained without drawn images.")
        elif card.ready_features:
            raise InputError("This model was trained on ready-made features. Give them with --features.")
        elif given.draw and not given.drawn and card.imagine and card.imagine.generator in ("retrieval", "folder"):
            raise InputError(f"The generator '{card.imagine.generator}' cannot draw here. Give --drawn-images.")

    def lines_at_once(self, given: GivenImages) -> int:
        if not self.card.image_width or not given.any:
            return LINES_OF_TEXT
        if given.features:
            row = ready_features(given.features, given.rows)[:1]
            return min(LINES_OF_TEXT, max(LINES_WITH_IMAGES, READY_BYTES // max(1, row.nbytes)))
        return LINES_TO_DRAW if given.draw else LINES_WITH_IMAGES

    def pictures(self, lines: list[Line], sources: list[str], given: GivenImages) -> Pictures | None:
        card, identity = self.card, np.arange(len(lines))
        if not card.image_width or not given.any:
            return None
        if given.features:  # mapped anew for each batch, so that the rows already read leave memory
            rows = [line.number - 1 for line in lines]
            return Pictures(FeatureTable.of(ready_features(given.features, given.rows), rows), identity)
        real = [line.real for line in lines if line.real is not None]
        drawn = [line.drawn for line in lines if line.drawn is not None]
        prompts = self.to_prompts(sources) if given.draw or (drawn and card.gate) else []
        if given.draw and not drawn:
            drawn = self._draw(prompts)
        sets = [drawn] if card.vision.images == "drawn" and drawn else [images for images in (real, drawn) if images]
        gate = card.gate if len(sets) == 2 else None
        for_fusion = card.vision.encoder, card.feature_kind or (POOLED if card.vision.pooled else PATCHES)
        wanted = [for_fusion, (gate.encoder, gate_kind(gate))] if gate else [for_fusion]
        encoded = [self._encode(images, wanted) for images in sets]  # [real or drawn][for the fusion or the gate]
        tables = [FeatureTable.of(features[0]) for features in encoded]
        if not gate:
            return Pictures(tables[0], identity, tables[1] if len(sets) == 2 else None, fixed_alpha=card.fixed_alpha)
        texts = self.encoders(gate.encoder, card.vision.random_weights).texts(prompts)
        return Pictures(tables[0], identity, tables[1], gate, GateVectors(encoded[0][1], encoded[1][1], texts))

    def _encode(self, images: Sequence[ImageSource], wanted: list[tuple[str, str]]) -> list[Tensor]:
        """For each wanted encoder and kind of feature, (images, ...)."""
        outputs = {}
        for name in {name for name, _ in wanted}:
            kinds = {kind for other, kind in wanted if other == name}
            outputs[name] = self.encoders(name, self.card.vision.random_weights).images(images, kinds)
        return [outputs[name][kind] for name, kind in wanted]

    def _draw(self, prompts: list[str]) -> list[ImageSource]:
        images = []
        for prompt in prompts:
            if (image := self._painter.draw([prompt])[0]) is None:
                raise RunError(f"The generator gave NaN for: {prompt}")
            images.append(image)
        return images

    @cached_property
    def _painter(self) -> Any:
        from mmtlab.vision.painter import Painter

        assert self.card.imagine
        return Painter(recipe_of(self.card.imagine), self.device)
