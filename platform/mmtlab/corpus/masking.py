"""Hide source words, so that only the picture can tell them."""

import re
from dataclasses import dataclass

from mmtlab.corpus.text import read_lines, tidy, words_of
from mmtlab.job.data import Mask

MASK = "[mask]"
COLORS = """beige black blond blonde blue brown gold golden gray green grey maroon orange pink purple red silver tan
teal turquoise violet white yellow"""
PEOPLE = """baby babies boy boys child children gentleman gentlemen girl girls guy guys kid kids ladies lady man men
people person teenager teenagers toddler toddlers woman women"""


@dataclass(frozen=True)
class Masker:
    words: tuple[str, ...] = ()
    keep_first: int | None = None

    @staticmethod
    def of(mask: Mask) -> "Masker":
        words = [*mask.words, *(read_lines(mask.words_file) if mask.words_file else [])]
        words += COLORS.split() * mask.colors + PEOPLE.split() * mask.people
        return Masker(tuple(sorted({tidy(word).lower() for word in words} - {""})), mask.keep_first)

    def __call__(self, sentences: list[str]) -> list[tuple[str, tuple[str, ...]]]:
        """Each sentence as the model may see it, and the words that were hidden."""
        if not self.words and not self.keep_first:
            return [(sentence, ()) for sentence in sentences]
        choices = "|".join(map(re.escape, sorted(self.words, key=len, reverse=True))) or "(?!)"
        pattern = re.compile(rf"(?<!\w)(?:{choices})(?!\w)", re.IGNORECASE)
        masked = []
        for sentence in sentences:
            words = sentence.split()
            kept = " ".join(words[: self.keep_first])
            hidden = [*pattern.findall(kept), *words[self.keep_first or len(words) :]]
            masked.append((pattern.sub(MASK, kept), tuple(words_of(" ".join(hidden)))))
        return masked
