"""Text to token ids and back."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from mmtlab.corpus.masking import MASK
from mmtlab.errors import InputError

MAX_TOKENS = 512
# The mask, a Moses escape, a word, or one other character; each takes the space before it.
UNIT = r" ?(?:\[mask\]|&[a-z]+;|[\p{L}\p{M}\p{N}]+(?:-[\p{L}\p{M}\p{N}]+)*|[^ ])"

Merges = dict[int, tuple[int, int]]  # for each token that is no single character, the two that it was made from


class WordMarks(NamedTuple):
    """Where the words lie in encoded sources."""

    starts: list[bool]  # for each token id: whether it begins a word
    continues: list[bool]  # or goes on with one
    mask_token: int
    prefix: int = 0  # tokens before the sentence

    @staticmethod
    def of(spellings: Sequence[str], space: str, mask_token: int, prefix: int = 0) -> WordMarks:
        """`spellings` has each token's text, "" for a special one. `space` is how a word's first token begins."""
        in_word = [text == space or any(map(str.isalnum, text)) for text in spellings]
        starts = [inside and text.startswith(space) for inside, text in zip(in_word, spellings, strict=True)]
        continues = [inside and not first for inside, first in zip(in_word, starts, strict=True)]
        return WordMarks(starts, continues, mask_token, prefix)


class Vocabulary(Protocol):
    """Encoded sentences end with their end token, and are not cut."""

    start: int
    end: int

    def encode_source(self, sentences: Sequence[str]) -> list[list[int]]: ...
    def encode_target(self, sentences: Sequence[str]) -> list[list[int]]: ...
    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]: ...
    def word_marks(self) -> WordMarks: ...
    def reversed(self) -> Vocabulary: ...  # for pairs in the other direction
    def save(self, folder: Path) -> None: ...


def cut(sequences: list[list[int]]) -> list[list[int]]:
    """At most MAX_TOKENS of each, its end token kept."""
    return [ids if len(ids) <= MAX_TOKENS else [*ids[: MAX_TOKENS - 1], ids[-1]] for ids in sequences]


class Subwords:
    """BPE with a fallback to bytes. The end token has no spelling, so no text can be taken for it."""

    start = end = 0

    def __init__(self, source: Tokenizer, target: Tokenizer) -> None:
        self.source, self.target = source, target
        self.sizes = source.get_vocab_size() + 1, target.get_vocab_size() + 1

    @staticmethod
    def learn(sources: list[str], targets: list[str], merges: int, joint: bool) -> Subwords:
        if joint:
            return Subwords(*[_learn(sources + targets, merges)] * 2)
        return Subwords(_learn(sources, merges), _learn(targets, merges))

    @staticmethod
    def load(folder: Path) -> Subwords:
        try:
            return Subwords(*(Tokenizer.from_file(str(folder / f"{side}.bpe")) for side in ("source", "target")))
        except Exception as error:  # tokenizers raises nothing more particular
            raise InputError(f"Cannot read source.bpe and target.bpe in {folder}: {error}.") from None

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "source.bpe").write_text(self.source.to_str(), encoding="utf-8")
        (folder / "target.bpe").write_text(self.target.to_str(), encoding="utf-8")

    def encode_source(self, sentences: Sequence[str]) -> list[list[int]]:
        return self._encode(self.source, sentences)

    def encode_target(self, sentences: Sequence[str]) -> list[list[int]]:
        return self._encode(self.target, sentences)

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        texts = self.target.decode_batch([[token - 1 for token in ids if token != self.end] for ids in sequences])
        return [" ".join(text.split()) for text in texts]

    def word_marks(self) -> WordMarks:
        """A vocabulary that never met the mask hides words with ASCII's substitute character."""
        spellings = ["", *(self.source.id_to_token(token) or "" for token in range(self.sizes[0] - 1))]
        return WordMarks.of(spellings, " ", spellings.index(f" {MASK}" if f" {MASK}" in spellings else "<0x1A>"))

    def merges(self) -> tuple[Merges, Merges]:
        """Of the source and of the target."""
        return _merges(self.source), _merges(self.target)

    def reversed(self) -> Subwords:
        """Each side's subwords were learnt from all that it reads, in whichever language."""
        return self

    def _encode(self, tokenizer: Tokenizer, sentences: Sequence[str]) -> list[list[int]]:
        return [[*(token + 1 for token in line.ids), self.end] for line in tokenizer.encode_batch_fast(list(sentences))]


def _merges(tokenizer: Tokenizer) -> Merges:
    learnt = json.loads(tokenizer.to_str())["model"]
    ids = {piece: token + 1 for piece, token in learnt["vocab"].items()}
    return {ids[left + right]: (ids[left], ids[right]) for left, right in learnt["merges"]}


def _learn(sentences: list[str], merges: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Prepend(" ")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(UNIT), "isolated")
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    alphabet = {" "}.union(*sentences)
    trainer = trainers.BpeTrainer(vocab_size=len(alphabet) + merges, min_frequency=2, show_progress=False)
    tokenizer.train_from_iterator(sentences, trainer)
    learnt = json.loads(tokenizer.to_str())["model"]
    pieces = [*learnt["vocab"], *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer.model = models.BPE(vocabulary, [tuple(pair) for pair in learnt["merges"]], byte_fallback=True)
    return tokenizer
