"""Translate with a model folder: `mmtlab.load(...)` and `mmtlab translate`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mmtlab import progress
from mmtlab.corpus.casing import Casing
from mmtlab.corpus.forms import detokenize, tokenize
from mmtlab.corpus.masking import Masker, edges_of
from mmtlab.corpus.stream import Input, Line, trimmed
from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.corpus.text import read_lines, tidy
from mmtlab.errors import InputError
from mmtlab.files import read_json
from mmtlab.model.batch import Examples, Sentences, default_device
from mmtlab.model.card import Card, cannot_be_guided, model_in
from mmtlab.model.folder import CASING, load_model
from mmtlab.model.image_input import GivenImages, ImageInput
from mmtlab.model.objective import log_probabilities
from mmtlab.model.search import Member, search
from mmtlab.vision.recipes import prompt_of

if TYPE_CHECKING:
    from mmtlab.corpus.images import ImageSource
    from mmtlab.vision.encoder import Encoder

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
    guidance: float | None = None
    recase: bool | Path = False  # by the model's own table, or by one learnt from this cased file
    prune: float | None = None  # in nats

    def __post_init__(self) -> None:
        if self.n < 1 or max(self.n, self.beam or 1) > 100:
            raise InputError("The beam and the n-best list must have between 1 and 100 entries.")
        if not -100 <= (self.length_penalty or 0) <= 100:
            raise InputError("The length penalty must be between -100 and 100.")
        if not 0 <= (self.guidance or 0) <= 100:
            raise InputError("The guidance must be between 0 and 100.")
        if self.prune is not None and not self.prune >= 0:
            raise InputError("The margin for pruning must be 0 or more.")
        if self.prune is not None and self.n > 1:
            raise InputError("Pruning may leave a sentence only one translation, so it cannot give an n-best list.")


class Translator:
    def __init__(self, folders: Sequence[Path], trust_code: bool = False, device: str | None = None) -> None:
        if not folders:
            raise InputError("Name at least one model folder.")
        self.folders = [model_in(folder) for folder in folders]
        self.device = torch.device(device) if device else default_device()
        self.cards, vocabularies, networks = zip(*(load_model(f, trust_code) for f in self.folders), strict=True)
        self.card: Card = self.cards[0]
        self.vocabulary = vocabularies[0]
        self.networks = [network.to(self.device) for network in networks]
        self.masker = masker_of(self.card)
        encoders = cache(self._load_encoder)
        self._casing = cache(self._load_casing)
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
        guidance: float | None = None,
        recase: bool | str | Path = False,
        prune: float | None = None,
    ) -> list[Best]:
        """Each sentence's `n` best translations with their scores. A blank sentence gives one blank translation.

        `images` and `drawn` hold one path, file or PIL image a sentence. `draw` makes the drawn ones with the
        model's generator. `features` is a .npy or .pth file, for a model trained on such files.
        `recase` restores a lower-cased model's capitals, by its own table or by the cased text in a file.
        `prune` gives up hypotheses that trail the best by more than so many nats. It needs `n=1`.
        """
        options = Options(
            n, tokenized, beam, length_penalty, guidance, Path(recase) if isinstance(recase, str) else recase, prune
        )
        return self._all(sentences, None, images, drawn, draw, features, options)

    def log_probs(
        self,
        sentences: Sequence[str],
        translations: Sequence[str],
        images: ImageList = None,
        *,
        drawn: ImageList = None,
        draw: bool = False,
        features: str | Path | None = None,
        tokenized: bool = False,
        guidance: float | None = None,
    ) -> list[float]:
        """The natural logarithm of each given translation's probability. The options are those of `n_best`."""
        if isinstance(translations, str) or len(translations) != len(sentences):
            raise InputError("Give a list of translations, with one for each sentence.")
        options = Options(tokenized=tokenized, guidance=guidance)
        return [best[0][1] for best in self._all(sentences, translations, images, drawn, draw, features, options)]

    def _all(
        self,
        sentences: Sequence[str],
        translations: Sequence[str] | None,
        images: ImageList,
        drawn: ImageList,
        draw: bool,
        features: str | Path | None,
        options: Options,
    ) -> list[Best]:
        if isinstance(sentences, str) or isinstance(images, str | Path):
            raise InputError("Give a list of sentences and a list of images, even for one sentence.")
        given = GivenImages(images is not None, drawn is not None, draw, Path(features) if features else None)
        text = [trimmed(sentence) for sentence in sentences]
        real, drawn = (_one_for_each(column if self.uses_images else None, text) for column in (images, drawn))
        targets = [None] * len(text) if translations is None else [trimmed(target) for target in translations]
        lines = [Line(number, *cells) for number, cells in enumerate(zip(text, real, drawn, targets, strict=True), 1)]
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
        for card in self.cards:
            if options.guidance not in (None, 1) and not card.works_without_images:
                raise InputError(cannot_be_guided(card.method))
        if options.recase and options.tokenized:
            raise InputError("Tokenised output is lower-cased, so ask for either it or restored capitals.")
        if options.recase:
            self._casing(options.recase)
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
        if lone := [line.number for line in lines if line.target and not line.sentence]:
            raise InputError(f"Line {lone[0]} has a translation but no sentence.")
        work = self._search if lines and lines[0].target is None else self._score
        found = iter(work(written, options, given, advance) if written else [])
        return [next(found) if line.sentence else [("", 0.0)] for line in lines]

    def _search(self, lines: list[Line], options: Options, given: GivenImages, advance: Advance) -> list[Best]:
        card = self.card
        source, members = self._inputs_of(lines, options, given)
        beam = max(options.n, card.beam if options.beam is None else options.beam)
        penalty = card.length_penalty if options.length_penalty is None else options.length_penalty
        found = search(members, source, beam, penalty, advance, guidance=self._guidance(options), margin=options.prune)
        found = [best[: options.n] for best in found]
        texts = self.vocabulary.decode([hypothesis.tokens for best in found for hypothesis in best])
        if card.tokenized != options.tokenized:
            texts = (detokenize if card.tokenized else tokenize)(texts, card.target)
        if options.recase and (casing := self._casing(options.recase)):
            sources = [line.sentence for line, best in zip(lines, found, strict=True) for _ in best]
            texts = list(map(casing.restore, texts, sources))
        in_order = iter(texts)
        return [[(next(in_order), hypothesis.score) for hypothesis in best] for best in found]

    def _score(self, lines: list[Line], options: Options, given: GivenImages, advance: Advance) -> list[Best]:
        """Each line's given translation with its log-probability."""
        if len(self.networks) > 1:
            raise InputError(f"Scoring takes one model, not an ensemble. Name one, such as {self.folders[0]}.")
        source, ((network, pictures),) = self._inputs_of(lines, options, given)
        texts = [line.target or "" for line in lines]
        encoded = self.vocabulary.encode_target(self._in_form(texts, self.card.target, options))
        if long := [line.number for line, ids in zip(lines, encoded, strict=True) if len(ids) > MAX_TOKENS]:
            raise InputError(f"Line {long[0]}: the translation is over the limit of {MAX_TOKENS} subwords.")
        examples = Examples(source, Sentences(encoded, self.device), pictures)
        scores = log_probabilities(network, examples, self._guidance(options)).tolist()
        advance(len(lines))
        return [[pair] for pair in zip(texts, scores, strict=True)]

    def _inputs_of(self, lines: list[Line], options: Options, given: GivenImages) -> tuple[Sentences, list[Member]]:
        sources = self._in_form([line.sentence for line in lines], self.card.source, options)
        sources = [source for source, _ in self.masker(sources)]
        pictures = [image_input.pictures(lines, sources, given) for image_input in self._inputs]
        encoded = self.vocabulary.encode_source(sources)
        if long := [line.number for line, ids in zip(lines, encoded, strict=True) if len(ids) > MAX_TOKENS]:
            progress.say(f"Cut {len(long)} sentence(s) to {MAX_TOKENS} subwords; the first is line {long[0]}.")
        return Sentences(encoded, self.device), list(zip(self.networks, pictures, strict=True))

    def _in_form(self, sentences: list[str], language: str, options: Options) -> list[str]:
        return tokenize(sentences, language) if self.card.tokenized and not options.tokenized else sentences

    def _guidance(self, options: Options) -> float:
        if options.guidance is not None:
            return options.guidance
        return self.card.guidance if all(card.works_without_images for card in self.cards) else 1

    def _load_casing(self, recase: bool | Path) -> Casing | None:
        """None for a model that writes its own capitals."""
        if not self.card.tokenized:
            return None
        if isinstance(recase, Path):
            if not (casing := Casing.learn(map(tidy, read_lines(recase)))):
                raise InputError(f"{recase} has no capitals to learn from.")
            return casing
        if not (file := self.folders[0] / CASING).is_file():
            raise InputError("This model's training had no cased text. Give some with --recase-from FILE.")
        return Casing.model_validate(read_json(file))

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
    files = sorted([*folder.glob("*.bpe"), *folder.glob("*/tokenizer.json"), *folder.glob("*/vocab.json")])
    return card.source, card.target, card.tokenized, masker_of(card), *(file.read_bytes() for file in files)
