"""The model folder: a card, weights and vocabulary, with any local encoder or code that the model needs."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from mmtlab.corpus.subwords import Subwords, Vocabulary
from mmtlab.errors import InputError, ResourceError
from mmtlab.files import write_json
from mmtlab.job.load import validated
from mmtlab.job.settings import Pretrained
from mmtlab.model.card import Card, read_card
from mmtlab.model.fusions import fusion_class
from mmtlab.model.interfaces import Backbone
from mmtlab.model.network import Network
from mmtlab.model.onset import Onset
from mmtlab.model.transformer import Transformer
from mmtlab.model.words import Words

# The settings that may name local files, and where a model folder keeps its copy of each.
CARRIED = {("vision", "encoder"): "image_encoder", ("gate", "encoder"): "gate_encoder"}
TOKENIZERS = {"model": "./translator", "encoder": "./encoder", "decoder": "./decoder"}  # each with its config
CASING = "casing.json"  # in a model of lower-cased text, if training found cased text too
ONSET_HEADS = 8


def load_vocabulary(pretrained: Pretrained | None, source: str, target: str, folder: Path) -> Vocabulary:
    if not pretrained:
        return Subwords.load(folder)
    if pretrained.model:
        from mmtlab.model.seq2seq_vocabulary import Seq2SeqVocabulary

        return Seq2SeqVocabulary(pretrained, source, target)
    from mmtlab.model.pretrained import PretrainedVocabulary

    return PretrainedVocabulary(pretrained, source, target)


def build_network(card: Card, vocabulary: Vocabulary, pretrained_weights: bool = True) -> Network:
    """With `pretrained_weights`, the card's bases are loaded. All other weights are new."""
    kind = None if card.fusion.module == "none" else fusion_class(card.fusion.module)
    reads_image = bool(kind and card.image_width and kind.decoder_reads_image)
    backbone = _backbone(card, vocabulary, reads_image, pretrained_weights)
    fusion = onset = words = None
    if kind:
        settings = validated(kind.Settings, card.fusion.model_extra or {}, "The job", "fusion.")
        fusion = kind(settings, card.model.model_copy(update={"width": backbone.width}), card.image_width or 1)
        if card.image_width and card.pretrained and card.pretrained.model and kind.defines("forward"):
            onset = Onset(backbone.width, math.gcd(backbone.width, ONSET_HEADS))
        if kind.defines("training_source"):
            words = Words(vocabulary.word_marks())
    network = Network(backbone, fusion, vocabulary.start, vocabulary.end, card.model.feature_dropout, onset, words)
    network.falls_back_on_frozen = card.frozen_without_images
    return network


def _backbone(card: Card, vocabulary: Vocabulary, decoder_reads_image: bool, pretrained_weights: bool) -> Backbone:
    if not card.pretrained:
        assert isinstance(vocabulary, Subwords)
        return Transformer(card.model, vocabulary.sizes, card.joint, decoder_reads_image)
    bases = card.bases if pretrained_weights else None
    if card.pretrained.model:
        from mmtlab.model.seq2seq import Seq2Seq
        from mmtlab.model.seq2seq_vocabulary import Seq2SeqVocabulary

        assert isinstance(vocabulary, Seq2SeqVocabulary)
        return Seq2Seq(card.pretrained, bases, vocabulary.opening)
    from mmtlab.model.pretrained import PretrainedPair

    return PretrainedPair(card.pretrained, bases)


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
        settings["pretrained"] |= {part: TOKENIZERS[part] for part in card.pretrained.parts}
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


def read_weights(file: Path) -> Mapping[str, Tensor]:
    try:
        return load_file(file)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {file}: {error}. Copy the folder again.") from None


def load_model(folder: Path, trust_code: bool = False) -> tuple[Card, Vocabulary, Network]:
    card = read_card(folder, trust_code)
    stored = read_weights(folder / "model.safetensors")
    vocabulary = load_vocabulary(card.pretrained, card.source, card.target, folder)
    needs_bases = bool(card.bases and card.pretrained and card.pretrained.keeps_base)
    if needs_bases:
        from mmtlab.model.published import require_as_trained

        for base in card.bases.values():
            require_as_trained(base)
    network = build_network(card, vocabulary, pretrained_weights=needs_bases).eval().requires_grad_(False)
    weights = network.weights(published_too=not needs_bases)
    if {name: value.shape for name, value in stored.items()} != {name: value.shape for name, value in weights.items()}:
        raise InputError(f"{folder}: the weights are not those of the network that model.json describes.")
    for name, tensor in weights.items():
        tensor.copy_(stored[name])
    return card, vocabulary, network
