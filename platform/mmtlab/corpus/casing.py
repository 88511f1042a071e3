"""Restore the capitals of a model's lower-cased output, from what a cased text of that language shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import regex

from mmtlab.stored import Stored

WORD = regex.compile(r"[\p{L}\p{M}]+")
SENTENCE_BREAK = regex.compile(r"[.!?…]\S*\s")


class Casing(Stored):
    forms: dict[str, str]  # each word's usual form inside a sentence
    after: dict[str, str]  # its form after a given word, where that is another: "zum essen" gives "Essen"
    capitalises_new_words: bool  # as German does, whose rare words are mostly nouns

    @staticmethod
    def learn(lines: Iterable[str]) -> "Casing | None":
        """None if the text has no capitals."""
        alone: dict[str, Counter[str]] = defaultdict(Counter)
        paired: dict[str, Counter[str]] = defaultdict(Counter)
        has_capitals = False
        for line in lines:
            has_capitals = has_capitals or line != line.lower()
            for before, word in _words(line):
                if before:  # a sentence's first word tells nothing
                    alone[word[0].lower()][word[0]] += 1
                    paired[f"{before} {word[0]}".lower()][word[0]] += 1
        if not has_capitals:
            return None
        forms = {word: counts.most_common(1)[0][0] for word, counts in alone.items()}
        in_pairs = {pair: counts.most_common(1)[0][0] for pair, counts in paired.items()}
        rare = [forms[word] for word, counts in alone.items() if counts.total() == 1]
        return Casing(
            forms=forms,
            after={pair: form for pair, form in in_pairs.items() if form != forms[form.lower()]},
            capitalises_new_words=2 * sum(form[0].isupper() for form in rare) > len(rare),
        )

    def restore(self, line: str, source: str = "") -> str:
        """A word that the cased text never had keeps any capitals that it has inside the `source`, as a name does."""
        names = {word[0].lower(): word[0] for before, word in _words(source) if before and not word[0].islower()}
        parts, end = [], 0
        for before, word in _words(line):
            text = word[0]
            new = names.get(text, _capitalised(text) if self.capitalises_new_words else text)
            form = self.after.get(f"{before} {text}") or self.forms.get(text, new)
            parts += [line[end : word.start()], form if before else _capitalised(form)]
            end = word.end()
        return "".join(parts) + line[end:]


def _words(line: str) -> Iterator[tuple[str, regex.Match[str]]]:
    """Each word, with what stands before it in its sentence: the last word, or a number, or nothing."""
    before, end = "", 0
    for word in WORD.finditer(line):
        gap = line[end : word.start()]
        if SENTENCE_BREAK.search(gap):
            before = ""
        elif any(map(str.isdigit, gap)):
            before = "0"
        yield before, word
        before, end = word[0], word.end()


def _capitalised(word: str) -> str:
    return word[0].title() + word[1:]
