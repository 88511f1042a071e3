"""Accuracy on chosen source words: the masked ones, and those under evaluate.words.

No dictionary is needed. A source word's translation in a row is the reference word that goes with it
most surely in the training rows, by Dice's coefficient. A hypothesis is right if it has that very word.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from mmtlab.corpus.rows import Row
from mmtlab.corpus.text import words_of

MIN_DICE = 0.1


class WordCheck:
    def __init__(self, train: Sequence[Row], words: Sequence[str]) -> None:
        self.words = {word.lower() for word in words}
        self.source, self.target = Counter[str](), Counter[str]()
        self.together: dict[str, Counter[str]] = defaultdict(Counter)
        for row in train if self.words or any(row.hidden for row in train) else ():
            target = set(words_of(row.target))
            self.target.update(target)
            for word in self._asked(row):
                self.source[word] += 1
                self.together[word].update(target)

    def expected(self, row: Row) -> list[str]:
        """The reference's word for each asked source word that has a sure one."""
        found = []
        for word in sorted(self._asked(row) & self.source.keys()):
            dice = {t: 2 * self.together[word][t] / (self.source[word] + self.target[t]) for t in words_of(row.target)}
            if dice and max(dice.values()) >= MIN_DICE:
                found.append(max(dice, key=dice.__getitem__))
        return found

    def __call__(self, rows: Sequence[Row], hypotheses: Sequence[str]) -> dict[str, float]:
        pairs = zip(map(self.expected, rows), map(words_of, hypotheses), strict=True)
        right = [word in written for expected, written in pairs for word in expected]
        return {"word_accuracy": 100 * sum(right) / len(right)} if right else {}

    def _asked(self, row: Row) -> set[str]:
        return {*row.hidden, *(self.words.intersection(words_of(row.source)) if self.words else ())}
