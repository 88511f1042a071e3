"""The model folder: a card, weights and vocabulary, with any local encoder or code that the model needs."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from mmtlab.corpus.masking import Masker
from mmtlab.corpus.subwords import Subwords, Vocabulary
from mmtlab.errors import InputError, ResourceError
from mmtlab.files import read_json, write_json
from mmtlab.job.fields import Section
from mmtlab.job.load import validated
from mmtlab.job.settings import Fusion, Gate, Imagine, Job, Model, Pretrained, Vision
from mmtlab.model.fusions import fusion_class
from mmtlab.model.interfaces import Backbone
from mmtlab.model.network import Network
from mmtlab.model.transformer import Transformer

# The settings that may name local files, and where a model folder keeps its copy of each.
CARRIED = {("vision", "encoder"): "image_encoder", ("gate", "encoder"): "gate_encoder"}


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

    @staticmethod
    def of(job: Job, masker: Masker, image_width: int | None) -> Card:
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
            imagine=job.imagine.model_copy(update={"folder": None}) if job.uses_drawn else None,
            gate=job.gate if job.uses_gate else None,
            fixed_alpha=job.fixed_alpha,
            beam=job.evaluate.beam,
            length_penalty=job.evaluate.length_penalty,
            without_images=not job.multimodal or job.loss.second_pass == "text",
        )


def load_vocabulary(pretrained: Pretrained | None, language: str, folder: Path) -> Vocabulary:
    if not pretrained:
        return Subwords.load(folder)
    from mmtlab.model.pretrained import PretrainedVocabulary

    return PretrainedVocabulary(pretrained, language)


def build_network(card: Card, vocabulary: Vocabulary, pretrained_weights: bool = True) -> Network:
    kind = None if card.fusion.module == "none" else fusion_class(card.fusion.module)
    backbone: Backbone
    if card.pretrained:
        from mmtlab.model.pretrained import PretrainedPair

        backbone = PretrainedPair(card.pretrained, pretrained_weights)
    else:
        assert isinstance(vocabulary, Subwords)
        backbone = Transformer(card.model, vocabulary.sizes, card.joint, bool(kind and kind.decoder_reads_image))
    fusion = None
    if kind and card.image_width:
        settings = validated(kind.Settings, card.fusion.model_extra or {}, "The job", "fusion.")
        fusion = kind(settings, card.model.model_copy(update={"width": backbone.width}), card.image_width)
    return Network(backbone, fusion, vocabulary.start, vocabulary.end, card.model.feature_dropout)


def save_model(folder: Path, card: Card, vocabulary: Vocabulary, network: Network, prompter: Path | None) -> None:
    """Fill a new folder. `prompter` is the model whose translations prompt this one's generator."""
    settings = card.model_dump(mode="json")
    folder.mkdir(parents=True)
    vocabulary.save(folder)
    weights = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in network.weights().items()}
    try:
        save_file(weights, folder / "model.safetensors")
    except SafetensorError as error:
        raise ResourceError(f"Cannot write the model: {error}. Make room and run the command again.") from None
    if card.pretrained:
        settings["pretrained"] |= {"encoder": "./encoder", "decoder": "./decoder"}
    copies: dict[str, str] = {}
    for (section, key), name in CARRIED.items():
        if settings[section] and Path(local := settings[section][key]).is_absolute():
            if local not in copies:
                shutil.copytree(local, folder / name, ignore=shutil.ignore_patterns(".*"))
            settings[section][key] = copies.setdefault(local, f"./{name}")
    code, _, class_name = card.fusion.module.rpartition(":")
    if Path(code).is_absolute():
        shutil.copy(code, folder / "fusion.py")
        settings["fusion"]["module"] = f"./fusion.py:{class_name}"
    if prompter:
        shutil.copytree(prompter, folder / "prompter")
    write_json(folder / "model.json", settings)
    shutil.copymode(folder / "model.json", folder / "model.safetensors")  # safetensors ignores the umask


def read_card(folder: Path, trust_code: bool) -> Card:
    def placed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: placed(item) for key, item in value.items()}
        return f"{folder.resolve()}/{value[2:]}" if isinstance(value, str) and value.startswith("./") else value

    if not (folder / "model.json").is_file():
        raise InputError(f"{folder} is not a model folder: it has no model.json. A run keeps its model in RUN/model.")
    card = validated(Card, placed(read_json(folder / "model.json")), str(folder / "model.json"))
    if ":" in card.fusion.module and not trust_code:
        raise InputError(
            f"{folder} needs to run the Python code '{card.fusion.module}'. "
            "If you trust it, pass --trust-code (trust_code=True in Python)."
        )
    return card


def load_model(folder: Path, trust_code: bool = False) -> tuple[Card, Vocabulary, Network]:
    card = read_card(folder, trust_code)
    try:
        stored = load_file(folder / "model.safetensors")
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {folder / 'model.safetensors'}: {error}. Copy the folder again.") from None
    vocabulary = load_vocabulary(card.pretrained, card.source, folder)
    network = build_network(card, vocabulary, pretrained_weights=False).eval().requires_grad_(False)
    weights = network.weights()
    if {name: value.shape for name, value in stored.items()} != {name: value.shape for name, value in weights.items()}:
        raise InputError(f"{folder}: the weights are not those of the network that model.json describes.")
    for name, tensor in weights.items():
        tensor.copy_(stored[name])
    return card, vocabulary, network
