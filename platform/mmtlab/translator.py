"""Translate with a model folder: `mmtlab.load(...)` and `mmtlab translate`."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch

from mmtlab import progress
from mmtlab.corpus.forms import detokenize, tokenize
from mmtlab.corpus.images import ImageSource
from mmtlab.corpus.masking import Masker, edges_of
from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.corpus.text import tidy
from mmtlab.errors import InputError, RunError
from mmtlab.model.batch import Sentences, default_device
from mmtlab.model.folder import Card, load_model
from mmtlab.model.kernels import keep_freed_memory
from mmtlab.model.search import search
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.recipes import prompt_of, recipe_of
from mmtlab.vision.table import FeatureTable, ready_features

MAX_CHARACTERS = 20 * MAX_TOKENS  # more than any sentence of MAX_TOKENS has
ImageList = Sequence[ImageSource | None] | None


class Translator:
    def __init__(self, folders: Sequence[Path], trust_code: bool = False, device: str | None = None) -> None:
        if not folders:
            raise InputError("Name at least one model folder.")
        self.folders = [folder / "model" if (folder / "model/model.json").exists() else folder for folder in folders]
        keep_freed_memory()
        self.device = torch.device(device) if device else default_device()
        self.cards, vocabularies, networks = zip(*(load_model(f, trust_code) for f in self.folders), strict=True)
        self.card: Card = self.cards[0]
        self.vocabulary, self.networks = vocabularies[0], [network.to(self.device) for network in networks]
        self.encoder = cache(lambda name, random_weights: load_encoder(name, self.device, random_weights))
        if len(folders) > 1 and len({_text_identity(f, c) for f, c in zip(self.folders, self.cards, strict=True)}) > 1:
            raise InputError("The models of an ensemble must share their languages, masking and vocabulary.")
        if len(folders) > 1:
            progress.say(f"An ensemble of {len(folders)} models:" + "".join(f"\n  {folder}" for folder in self.folders))
        self.masker = masker_of(self.card)

    def translate(self, sentences: Sequence[str], images: ImageList = None, **options: object) -> list[str]:
        """One translation for each sentence, in order. The options are those of `n_best`."""
        return [found[0][0] for found in self.n_best(sentences, images, n=1, **options)]  # type: ignore[arg-type]

    def n_best(
        self,
        sentences: Sequence[str],
        images: ImageList = None,
        *,
        n: int = 5,
        drawn: ImageList = None,
        draw: bool = False,
        features: str | Path | None = None,
        tokenized: bool = False,
        beam: int | None = None,
        length_penalty: float | None = None,
    ) -> list[list[tuple[str, float]]]:
        """Each sentence's `n` best translations with their scores. A blank sentence gives one blank translation.

        `images` and `drawn` hold one path, file or PIL image a sentence. `draw` makes the drawn ones with the
        model's generator. `features` is a .npy or .pth file, for a model trained on such files.
        """
        if isinstance(sentences, str) or isinstance(images, str | Path):
            raise InputError("Give a list of sentences and a list of images, even for one sentence.")
        beam = max(n, self.card.beam if beam is None else beam)
        if n < 1 or beam > 100:
            raise InputError("The beam and the n-best list must have between 1 and 100 entries.")
        length_penalty = self.card.length_penalty if length_penalty is None else length_penalty
        if not -100 <= length_penalty <= 100:
            raise InputError("The length penalty must be between -100 and 100.")
        given = draw or any(option is not None for option in (images, drawn, features))
        self._check_images(given)
        if not any(card.image_width for card in self.cards):
            images = drawn = features = None
        card, text = self.card, [tidy(sentence)[:MAX_CHARACTERS] for sentence in sentences]
        rows = [row for row, sentence in enumerate(text) if sentence]
        real, drawn = _chosen(images, len(text), rows), _chosen(drawn, len(text), rows)
        ready = FeatureTable.of(ready_features(Path(features), len(text)), rows) if features else None
        results = [[("", 0.0)] for _ in text]
        if not rows:
            return results
        converts = card.tokenized and not tokenized
        sources = tokenize([text[row] for row in rows], card.source) if converts else [text[row] for row in rows]
        sources = [source for source, _ in self.masker(sources)]
        encoded = self.vocabulary.encode_source(sources)
        if long := [row + 1 for row, ids in zip(rows, encoded, strict=True) if len(ids) > MAX_TOKENS]:
            progress.say(f"Cut {len(long)} sentence(s) to {MAX_TOKENS} subwords; the first is line {long[0]}.")
        members = [
            (network, self._pictures(index, sources, real, drawn, draw, ready))
            for index, network in enumerate(self.networks)
        ]
        with progress.bar("translate", len(rows), "sentences") as bar:
            found = search(members, Sentences(encoded, self.device), beam, length_penalty, bar.update)
        for row, hypotheses in zip(rows, found, strict=True):
            texts = self.vocabulary.decode([hypothesis.tokens for hypothesis in hypotheses[:n]])
            if card.tokenized != tokenized:
                texts = detokenize(texts, card.target) if converts else tokenize(texts, card.target)
            results[row] = [(line, hypothesis.score) for line, hypothesis in zip(texts, hypotheses, strict=False)]
        return results

    def _check_images(self, given: bool) -> None:
        multimodal = [card for card in self.cards if card.image_width]
        if given and not multimodal:
            progress.say(f"'{self.card.method}' is a text-only model, so the images are not used.")
        if given:
            return
        for card in multimodal:
            if not works_without_images(card):
                option = "--features" if card.ready_features else "--images"
                raise InputError(
                    f"'{card.method}' was trained with an image for every sentence, and cannot be trusted without. "
                    f"Give {option}, or use a text-only model or one trained with loss.second_pass: text."
                )
            progress.say(f"No images were given, so '{card.method}' translates from the text alone.")

    def _pictures(
        self,
        member: int,
        sources: list[str],
        real: list[ImageSource] | None,
        drawn: list[ImageSource] | None,
        draw: bool,
        ready: FeatureTable | None,
    ) -> Pictures | None:
        card, identity = self.cards[member], np.arange(len(sources))
        if card.image_width is None:
            return None
        if ready:
            if ready.width != card.image_width:
                raise InputError(f"The features are {ready.width} wide, but the model takes {card.image_width}.")
            return Pictures(ready, identity)
        if (draw or drawn) and not card.imagine:
            raise InputError(f"The method '{card.method}' was trained without drawn images.")
        prompts = self._prompts(member, sources) if draw or (drawn and card.gate) else []
        drawn = drawn or (self._draw(card, prompts) if draw else None)
        if card.vision.images == "drawn" and drawn:
            real = None
        if not real and not drawn:
            return None
        if card.ready_features:
            raise InputError("This model was trained on ready-made features. Give them with --features.")
        given = [images for images in (real, drawn) if images]
        encoded = [self.encoder(card.vision.encoder, card.vision.random_weights).images(images) for images in given]
        tables = [FeatureTable.of(outputs["pooled" if card.vision.pooled else "patches"]) for outputs in encoded]
        if len(given) == 1 or not card.gate:
            return Pictures(tables[0], identity, tables[1] if len(given) == 2 else None, fixed_alpha=card.fixed_alpha)
        clip = self.encoder(card.gate.encoder, card.vision.random_weights)
        scored = encoded if card.gate.encoder == card.vision.encoder else [clip.images(images) for images in given]
        vectors = GateVectors(scored[0][card.gate.image_kind], scored[1][card.gate.image_kind], clip.texts(prompts))
        return Pictures(tables[0], identity, tables[1], card.gate, vectors)

    def _prompts(self, member: int, sources: list[str]) -> list[str]:
        if (prompter := self.folders[member] / "prompter").exists():
            sources = Translator([prompter], device=str(self.device)).translate(sources, tokenized=self.card.tokenized)
        return [prompt_of(source, self.card.tokenized) for source in sources]

    def _draw(self, card: Card, prompts: list[str]) -> list[ImageSource]:
        from mmtlab.vision.painter import Painter

        assert card.imagine
        if card.imagine.generator in ("retrieval", "folder"):
            raise InputError(f"The generator '{card.imagine.generator}' cannot draw here. Give --drawn-images.")
        painter, images = Painter(recipe_of(card.imagine), self.device), list[ImageSource]()
        with progress.bar("draw", len(prompts), "images") as bar:
            for prompt in prompts:
                if (image := painter.draw([prompt])[0]) is None:
                    raise RunError(f"The generator gave NaN for: {prompt}")
                images.append(image)
                bar.update()
        return images


def _is_format_1(card: Card) -> bool:
    return card.without_images is None


def works_without_images(card: Card) -> bool:
    """Whether training had a pass without the image. A format-1 card does not say, but only ImCo's preset had one."""
    return card.fusion.module == "imco" if _is_format_1(card) else bool(card.without_images)


def masker_of(card: Card) -> Masker:
    """The mask as the model met it in training."""
    return Masker(card.masked_words, card.keep_first, "format-1" if _is_format_1(card) else edges_of(card.source))


def _chosen(images: ImageList, count: int, rows: list[int]) -> list[ImageSource] | None:
    if images is None:
        return None
    if len(images) != count:
        raise InputError(f"There are {count} sentences but {len(images)} images.")
    if absent := [row + 1 for row in rows if images[row] is None]:
        raise InputError(f"Line {absent[0]} has a sentence but no image.")
    return [image for row in rows if (image := images[row]) is not None]


def _text_identity(folder: Path, card: Card) -> tuple[object, ...]:
    files = sorted([*folder.glob("*.bpe"), *folder.glob("??coder/tokenizer.json")])
    return (
        card.source,
        card.target,
        card.tokenized,
        masker_of(card) if card.masked_words or card.keep_first else None,
        *(f.read_bytes() for f in files),
    )
