"""Translate with a model folder: `mmtlab.load(...)` and `mmtlab translate`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mmtlab import progress
from mmtlab.corpus.forms import detokenize, tokenize
from mmtlab.corpus.masking import Masker, edges_of
from mmtlab.corpus.stream import Input, Line, trimmed
from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.errors import InputError
from mmtlab.model.batch import Sentences, default_device
from mmtlab.model.folder import Card, load_model
from mmtlab.model.image_input import GivenImages, ImageInput
from mmtlab.model.search import search
from mmtlab.vision.recipes import prompt_of

if TYPE_CHECKING:
    from mmtlab.corpus.images import ImageSource
    from mmtlab.vision.encoders import Encoder

    ImageList = Sequence[ImageSource | None] | None

Best = list[tuple[str, float]]  # one sentence's translations with their scores, best first
Advance = Callable[[int], object]


@dataclass(frozen=True)
class Options:
    """The options of `Translator.n_best` that do not concern images."""

    n: int = 1
    tokenized: bool = False
    beam: int | None = None
    length_penalty: float | None = None

    def __post_init__(self) -> None:
        if self.n < 1 or max(self.n, self.beam or 1) > 100:
            raise InputError("The beam and the n-best list must have between 1 and 100 entries.")
        if not -100 <= (self.length_penalty or 0) <= 100:
            raise InputError("The length penalty must be between -100 and 100.")


class Translator:
    def __init__(self, folders: Sequence[Path], trust_code: bool = False, device: str | None = None) -> None:
        if not folders:
            raise InputError("Name at least one model folder.")
        self.folders = [folder / "model" if (folder / "model/model.json").exists() else folder for folder in folders]
        self.device = torch.device(device) if device else default_device()
        self.cards, vocabularies, networks = zip(*(load_model(f, trust_code) for f in self.folders), strict=True)
        self.card: Card = self.cards[0]
        self.vocabulary = vocabularies[0]
        self.networks = [network.to(self.device) for network in networks]
        self.masker = masker_of(self.card)
        encoders = cache(self._load_encoder)
        self._prompter = cache(self._load_prompter)
        self._inputs = [
            ImageInput(card, self.device, encoders, partial(self._prompts, folder))
            for folder, card in zip(self.folders, self.cards, strict=True)
        ]
        if len(folders) > 1:
            if len(set(map(_text_identity, self.folders, self.cards))) > 1:
                raise InputError("The models of an ensemble must share their languages, masking and vocabulary.")
            progress.say(f"An ensemble of {len(folders)} models:" + "".join(f"\n  {folder}" for folder in self.folders))

    @property
    def uses_images(self) -> bool:
        return any(card.image_width for card in self.cards)

    def translate(self, sentences: Sequence[str], images: ImageList = None, **options: Any) -> list[str]:
        """One translation for each sentence, in order. The options are those of `n_best`."""
        return [found[0][0] for found in self.n_best(sentences, images, n=1, **options)]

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
    ) -> list[Best]:
        """Each sentence's `n` best translations with their scores. A blank sentence gives one blank translation.

        `images` and `drawn` hold one path, file or PIL image a sentence. `draw` makes the drawn ones with the
        model's generator. `features` is a .npy or .pth file, for a model trained on such files.
        """
        if isinstance(sentences, str) or isinstance(images, str | Path):
            raise InputError("Give a list of sentences and a list of images, even for one sentence.")
        options = Options(n, tokenized, beam, length_penalty)
        given = GivenImages(images is not None, drawn is not None, draw, Path(features) if features else None)
        text = [trimmed(sentence) for sentence in sentences]
        columns = [_one_for_each(column if self.uses_images else None, text) for column in (images, drawn)]
        lines = [Line(number, *cells) for number, cells in enumerate(zip(text, *columns, strict=True), 1)]
        return [best for batch in self._stream_of(lines, options, given) for best in batch]

    def stream(
        self, source: Input, options: Options, draw: bool = False, features: Path | None = None
    ) -> Iterator[list[Best]]:
        """The results in order, a batch as soon as it is ready. A bad image is refused after the lines before it."""
        given = GivenImages(source.lists[0] is not None, source.lists[1] is not None, draw, features)
        if not self.uses_images:
            source = source.without_images()
        if features and source.total is None:  # the file's rows must first be checked against the number of lines
            return self._stream_of(list(source), options, given)
        return self._stream(source.batches, options, given, source.total)

    def _stream_of(self, lines: list[Line], options: Options, given: GivenImages) -> Iterator[list[Best]]:
        def batches(size: int) -> Iterator[list[Line]]:
            return (lines[start : start + size] for start in range(0, len(lines), size))

        return self._stream(batches, options, given, len(lines))

    def _stream(
        self, batches: Callable[[int], Iterable[list[Line]]], options: Options, given: GivenImages, total: int | None
    ) -> Iterator[list[Best]]:
        given = replace(given, rows=total or 0)
        if given.any and not self.uses_images:
            progress.say(f"'{self.card.method}' is a text-only model, so the images are not used.")
        for image_input in self._inputs:
            image_input.require(given)
        with progress.bar("translate", total or 0, "sentences") as bar:
            advance = bar.update if total else lambda lines: None  # no bar for a pipe, which may be a conversation
            for lines in batches(min(image_input.lines_at_once(given) for image_input in self._inputs)):
                try:
                    yield self._batch(lines, options, given, advance)
                except InputError:
                    good, fault = _first_bad_image(lines)
                    if not fault:
                        raise
                    yield self._batch(lines[:good], options, given, advance)
                    raise fault from None

    def _batch(self, lines: list[Line], options: Options, given: GivenImages, advance: Advance) -> list[Best]:
        written = [line for line in lines if line.sentence]
        advance(len(lines) - len(written))
        found = iter(self._search(written, options, given, advance) if written else [])
        return [next(found) if line.sentence else [("", 0.0)] for line in lines]

    def _search(self, lines: list[Line], options: Options, given: GivenImages, advance: Advance) -> list[Best]:
        card = self.card
        sources = [line.sentence for line in lines]
        if card.tokenized and not options.tokenized:
            sources = tokenize(sources, card.source)
        sources = [source for source, _ in self.masker(sources)]
        pictures = [image_input.pictures(lines, sources, given) for image_input in self._inputs]
        encoded = self.vocabulary.encode_source(sources)
        if long := [line.number for line, ids in zip(lines, encoded, strict=True) if len(ids) > MAX_TOKENS]:
            progress.say(f"Cut {len(long)} sentence(s) to {MAX_TOKENS} subwords; the first is line {long[0]}.")
        beam = max(options.n, card.beam if options.beam is None else options.beam)
        penalty = card.length_penalty if options.length_penalty is None else options.length_penalty
        members = list(zip(self.networks, pictures, strict=True))
        found = [best[: options.n] for best in search(members, Sentences(encoded, self.device), beam, penalty, advance)]
        texts = self.vocabulary.decode([hypothesis.tokens for best in found for hypothesis in best])
        if card.tokenized != options.tokenized:
            texts = (detokenize if card.tokenized else tokenize)(texts, card.target)
        in_order = iter(texts)
        return [[(next(in_order), hypothesis.score) for hypothesis in best] for best in found]

    def _prompts(self, folder: Path, sources: list[str]) -> list[str]:
        if (folder / "prompter").exists():
            sources = self._prompter(folder).translate(sources, tokenized=self.card.tokenized)
        return [prompt_of(source, self.card.tokenized) for source in sources]

    def _load_prompter(self, folder: Path) -> Translator:
        return Translator([folder / "prompter"], device=str(self.device))

    def _load_encoder(self, name: str, random_weights: bool) -> Encoder:
        from mmtlab.vision.encoders import load_encoder

        return load_encoder(name, self.device, random_weights)


def masker_of(card: Card) -> Masker:
    """The mask as the model met it in training."""
    if not card.masked_words and not card.keep_first:
        return Masker()
    is_format_1 = card.without_images is None
    return Masker(card.masked_words, card.keep_first, "format-1" if is_format_1 else edges_of(card.source))


def _one_for_each(images: ImageList, sentences: list[str]) -> Sequence[ImageSource | None]:
    if images is None:
        return [None] * len(sentences)
    if len(images) != len(sentences):
        raise InputError(f"There are {len(sentences)} sentences but {len(images)} images.")
    for number, (sentence, image) in enumerate(zip(sentences, images, strict=True), 1):
        if sentence and image is None:
            raise InputError(f"Line {number} has a sentence but no image.")
    return images


def _first_bad_image(lines: list[Line]) -> tuple[int, InputError | None]:
    """How many lines come before it, and what is wrong with it."""
    from mmtlab.corpus.images import load_image

    for index, line in enumerate(lines):
        try:
            for image in (line.real, line.drawn):
                if line.sentence and image is not None:
                    load_image(image)
        except InputError as error:
            return index, InputError(f"Line {line.number}: {error}")
    return len(lines), None


def _text_identity(folder: Path, card: Card) -> tuple[object, ...]:
    files = sorted([*folder.glob("*.bpe"), *folder.glob("??coder/tokenizer.json")])
    return card.source, card.target, card.tokenized, masker_of(card), *(file.read_bytes() for file in files)
