"""model.json: what a model folder says of itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, NamedTuple

from mmtlab.corpus.masking import Masker
from mmtlab.errors import InputError
from mmtlab.files import read_json
from mmtlab.job.fields import Section
from mmtlab.job.load import validated
from mmtlab.job.settings import Fusion, Gate, Imagine, Job, Model, Pretrained, Vision
from mmtlab.vision.kinds import feature_kind

TextPath = Literal["trained", "frozen"] | None  # what translates without an image, if anything can be trusted to


class Base(Section):
    """A published model that training began from."""

    name: str
    revision: str  # a commit on the hub, or the digest of a folder's weights


class Card(Section):
    """All that it takes to rebuild a network and to prepare its input."""

    method: str
    source: str
    target: str
    tokenized: bool
    masked_words: tuple[str, ...]
    keep_first: int | None
    joint: bool
    model: Model
    pretrained: Pretrained | None
    fusion: Fusion
    image_width: int | None
    ready_features: bool
    vision: Vision
    imagine: Imagine | None
    gate: Gate | None  # None where two images are mixed by `fixed_alpha`
    fixed_alpha: float
    beam: int
    length_penalty: float
    without_images: bool | None = None  # whether it was also trained without them; the first cards do not say
    feature_kind: str | None = None  # of the encoder's outputs; where a card does not say, `pooled` or `patches`
    guidance: float = 1.0
    frozen_without_images: bool = False  # whether it then translates as its pre-trained translator does
    bases: dict[str, Base] = {}  # by their keys in `pretrained`. Without them, the folder holds every weight

    @property
    def works_without_images(self) -> bool:
        """The first cards do not say, but only ImCo's preset had a pass without the image."""
        return self.fusion.module == "imco" if self.without_images is None else self.without_images

    @staticmethod
    def of(job: Job, masker: Masker, image_width: int | None, text_path: TextPath) -> Card:
        return Card(
            method=job.method,
            source=job.data.source,
            target=job.data.target,
            tokenized=job.data.tokenized,
            masked_words=masker.words,
            keep_first=masker.keep_first,
            joint=job.subwords.joint,
            model=job.model,
            pretrained=job.pretrained,
            fusion=job.fusion,
            image_width=image_width,
            ready_features=bool(job.multimodal and job.vision.features),
            vision=job.vision.model_copy(update={"features": {}}) if job.multimodal else Vision(),
            imagine=job.imagine.model_copy(update={"folder": None, "retriever": None}) if job.uses_drawn else None,
            gate=job.gate if job.uses_gate else None,
            fixed_alpha=job.fixed_alpha,
            beam=job.evaluate.beam,
            length_penalty=job.evaluate.length_penalty,
            without_images=text_path is not None,
            frozen_without_images=text_path == "frozen",
            guidance=job.evaluate.guidance,
            feature_kind=feature_kind(job.vision) if job.multimodal else None,
        )


class Start(NamedTuple):
    """The model that a training begins from."""

    folder: Path
    card: Card


def read_card(folder: Path, trust_code: bool) -> Card:
    def placed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: placed(item) for key, item in value.items()}
        return f"{folder.resolve()}/{value[2:]}" if isinstance(value, str) and value.startswith("./") else value

    if not (folder / "model.json").is_file():
        raise InputError(f"{folder} is not a model folder: it has no model.json. A run keeps its model in RUN/model.")
    card = validated(Card, placed(read_json(folder / "model.json")), str(folder / "model.json"))
    if card.fusion.module == "imco":  # a card that does not name the join is from when there was only this one
        card = card.model_copy(update={"fusion": Fusion(**{"join": "gated", **card.fusion.model_dump()})})
    if ":" in card.fusion.module and not trust_code:
        raise InputError(
            f"{folder} needs to run the Python code '{card.fusion.module}'. "
            "If you trust it, pass --trust-code (trust_code=True in Python)."
        )
    return card


def model_in(folder: Path) -> Path:
    """A run's folder stands for its model."""
    return folder / "model" if (folder / "model/model.json").exists() else folder


def cannot_be_guided(method: str) -> str:
    return f"'{method}' was never trained without the image, so it has no text path to be guided by."
