"""Hide source words, so that only the picture can tell them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import regex

from mmtlab.corpus.scripts import CHARACTER, IN_WORD, RUNS, UNSPACED, is_segmented, words_of
from mmtlab.corpus.text import read_lines, tidy
from mmtlab.job.data import Mask
from mmtlab.job.languages import language_of

MASK = "[mask]"
COLORS = """beige black blond blonde blue brown gold golden gray green grey maroon orange pink purple red silver tan
teal turquoise violet white yellow"""
PEOPLE = """baby babies boy boys child children gentleman gentlemen girl girls guy guys kid kids ladies lady man men
people person teenager teenagers toddler toddlers woman women"""

# One unit of `keep_first`. Among characters, punctuation goes with the one before it, as it does with a word.
WORD = regex.compile(r"\S+")
CHARACTER_OR_WORD = regex.compile(rf"\p{{P}}*{CHARACTER}\p{{P}}*|[\S--{UNSPACED}]+", regex.V1)
COMBINING = regex.compile(r"\p{M}")

# Where a word ends. Format-1 models were trained with `format-1`: at any combining mark, and never between letters.
Edges = Literal["spaces", "characters", "format-1"]


def edges_of(language: str) -> Edges:
    return "spaces" if language_of(language).spaced else "characters"


class _WordFinder:
    """Finds listed words and phrases in a sentence, in any case."""

    def __init__(self, words: Iterable[str], edges: Edges) -> None:
        longest_first = sorted(words, key=len, reverse=True)
        choices = "|".join(map(re.escape, longest_first)) or "(?!)"
        self.edges = edges
        self.plain = re.compile(rf"(?<!\w)(?:{choices})(?!\w)", re.IGNORECASE)  # `re` takes a mark for an edge
        flags = regex.V1 | regex.IGNORECASE
        self.whole = regex.compile(rf"(?-f)(?<!{IN_WORD})(?:{choices})(?!{IN_WORD})", flags)
        start = rf"(?:(?<!{IN_WORD})|(?<={CHARACTER})|(?={UNSPACED}))"
        end = rf"(?!\p{{M}})(?:(?!{IN_WORD})|(?<={CHARACTER})|(?={UNSPACED}))"
        self.anywhere = regex.compile(rf"(?-f){start}(?:{choices}){end}", flags)

    def by_character(self, sentence: str) -> bool:
        return self.edges == "characters" and not is_segmented(sentence)

    def pattern_for(self, sentence: str) -> re.Pattern[str]:
        if self.by_character(sentence):
            return self.anywhere
        return self.whole if self.edges != "format-1" and COMBINING.search(sentence) else self.plain


@dataclass(frozen=True)
class Masker:
    words: tuple[str, ...] = ()
    keep_first: int | None = None
    edges: Edges = "spaces"

    @staticmethod
    def of(mask: Mask, language: str = "en") -> "Masker":
        words = [*mask.words, *(read_lines(mask.words_file) if mask.words_file else [])]
        words += COLORS.split() * mask.colors + PEOPLE.split() * mask.people
        distinct = sorted({tidy(word).lower() for word in words} - {""})
        return Masker(tuple(distinct), mask.keep_first, edges_of(language))

    @property
    def hides(self) -> bool:
        return bool(self.words or self.keep_first)

    def __call__(self, sentences: list[str]) -> list[tuple[str, tuple[str, ...]]]:
        """Each sentence as the model may see it, and the words that were hidden."""
        if not self.hides:
            return [(sentence, ()) for sentence in sentences]
        finder = _WordFinder(self.words, self.edges)
        return [self._masked(" ".join(sentence.split()), finder) for sentence in sentences]

    def _masked(self, sentence: str, finder: _WordFinder) -> tuple[str, tuple[str, ...]]:
        pattern = finder.pattern_for(sentence)
        end = len(sentence)
        if self.keep_first:
            units = list((CHARACTER_OR_WORD if finder.by_character(sentence) else WORD).finditer(sentence))
            end = units[self.keep_first - 1].end() if len(units) > self.keep_first else end
            # A cut inside a listed word of a script without spaces would leave its first half in view.
            split = (found for found in pattern.finditer(sentence) if found.start() < end < found.end())
            end = next((found.end() for found in split if finder.by_character(sentence)), end)
        kept = sentence[:end]
        hidden: list[str] = []
        for found in pattern.findall(kept):
            hidden += [found] if RUNS.fullmatch(found) else words_of(found)
        return pattern.sub(MASK, kept), (*hidden, *words_of(sentence[end:]))
