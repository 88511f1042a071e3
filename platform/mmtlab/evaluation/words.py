"""Accuracy on chosen source words: the masked ones, and those under evaluate.words.

No dictionary is needed. A source word's translation in a row is the reference word that goes with it
most surely in the training rows, by Dice's coefficient. A hypothesis is right if it has that very word.
In a script without spaces, any few characters in a row may be the word.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mmtlab.corpus.rows import Row
from mmtlab.corpus.scripts import CHARACTERS, RUNS, words_of
from mmtlab.corpus.text import tidy

MIN_DICE = 0.1
LONGEST_PIECE = 4  # characters


class WordCheck:
    def __init__(self, train: Sequence[Row], words: Sequence[str]) -> None:
        self.words = {tidy(word).lower() for word in words}
        self.unspaced_words = {word for word in self.words if RUNS.search(word)}
        self.source = Counter[str]()
        self.target = Counter[str]()
        self.together: dict[str, Counter[str]] = defaultdict(Counter)
        if not self.words and not any(row.hidden for row in train):
            return
        for row in train:
            target = set(_candidates(row.target))
            self.target.update(target)
            for word in self._asked(row):
                self.source[word] += 1
                self.together[word].update(target)

    def expected(self, row: Row) -> list[list[str]]:
        """For each asked source word that has a sure translation, its word in each reference."""
        asked = sorted(self._asked(row) & self.source.keys())
        references = [_candidates(reference) for reference in row.references] if asked else []
        found = [{self._translation(word, reference) for reference in references} - {""} for word in asked]
        return [sorted(translations) for translations in found if translations]

    def __call__(self, rows: Sequence[Row], hypotheses: Sequence[str]) -> dict[str, float]:
        summed = word_statistics(list(map(self.expected, rows)), hypotheses).sum(0)
        return {"word_accuracy": float(accuracy_of(summed))} if summed[1] else {}

    def _translation(self, word: str, candidates: list[str]) -> str:
        """The first of the surest candidates, or nothing if none is sure."""

        def dice(candidate: str) -> float:
            return 2 * self.together[word][candidate] / (self.source[word] + self.target[candidate])

        surest = max(candidates, key=dice, default="")
        return surest if dice(surest) >= MIN_DICE else ""

    def _asked(self, row: Row) -> set[str]:
        if not self.words:
            return set(row.hidden)
        inside_text = {word for word in self.unspaced_words if word in row.source.lower()}
        return {*row.hidden, *self.words.intersection(words_of(row.source)), *inside_text}


def word_statistics(expected: Sequence[list[list[str]]], hypotheses: Sequence[str]) -> np.ndarray:
    """(rows, 2): the words that are right, and those that are asked."""
    statistics = np.zeros((len(expected), 2))
    for row, (asked, hypothesis) in enumerate(zip(expected, hypotheses, strict=True)):
        if asked:
            written = set(_candidates(tidy(hypothesis)))
            statistics[row] = sum(not written.isdisjoint(translations) for translations in asked), len(asked)
    return statistics


def accuracy_of(summed: np.ndarray) -> np.ndarray:
    """(..., 2) to (...), on a scale of 100."""
    return 100 * summed[..., 0] / np.maximum(summed[..., 1], 1)


def _candidates(sentence: str) -> list[str]:
    """The sentence's words, then its ever longer pieces of text without spaces."""
    candidates = words_of(sentence)
    runs = [CHARACTERS.findall(run) for run in RUNS.findall(sentence)]
    for size in range(2, LONGEST_PIECE + 1):
        candidates += ["".join(run[start : start + size]) for run in runs for start in range(len(run) - size + 1)]
    return candidates
