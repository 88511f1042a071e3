"""The systems' per-sentence statistics, computed once, and the tests that rest on them."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from mmtlab.evaluation.metrics import Scorer
from mmtlab.evaluation.words import accuracy_of, word_statistics
from mmtlab.reports import significance
from mmtlab.reports.comparison import Family, Interval, Test
from mmtlab.reports.labels import SHUFFLES
from mmtlab.reports.systems import System

Rows = Mapping[str, np.ndarray]  # split -> the positions of the rows that count
WORDS = "word_accuracy"
LEARNING_SAMPLE = 200  # rows


class Evidence:
    def __init__(self, scorer: Scorer, metric: str) -> None:
        self.scorer = scorer
        self.metric = metric
        self._known: dict[tuple[System, str | None, str], np.ndarray] = {}

    def interval(self, system: System, split: str) -> Interval:
        low, high = significance.level(self._scores(system, None, all_rows(system, [split]))).interval
        return (low, high) if self.metric == "comet" else (max(low, 0), min(high, 100))

    def between(self, system: System, other: System, kind: str, rows: Rows, family: Family) -> Test:
        estimate = significance.difference(self._scores(system, None, rows), self._scores(other, None, rows))
        # Two files are no more than their lines. A run stands for a way to train, and one seed cannot speak for it.
        lacks_seeds = not estimate.has_spread and bool(system.first.results or other.first.results)
        return _test(system, kind, other.name, rows, family, estimate, lacks_seeds)

    def shuffled(self, system: System, probe: str, rows: Rows, family: Family) -> Test:
        estimate = significance.change(self._scores(system, None, rows), self._scores(system, probe, rows))
        return _test(system, probe, SHUFFLES[probe], rows, family, estimate, lacks_seeds=False)

    def learnt_nothing(self, system: System, splits: Sequence[str]) -> bool:
        """Whether its translations fit their own references no better than other rows'.

        chrF tells, since it sees a few right words where BLEU is still zero.
        """
        references = [row for split in splits for row in system.first.splits[split].rows.all_references]
        sample = np.random.default_rng(0).permutation(len(references))[:LEARNING_SAMPLE]
        wanted = [references[row] for row in sample]
        if len(set(wanted)) < significance.FEWEST_ROWS:
            return False
        seeds = [[line for split in splits for line in out.splits[split].rows.hypotheses] for out in system.outputs]

        def chrf(order: np.ndarray) -> np.ndarray:
            statistics = [self.scorer.statistics("chrf", [lines[row] for row in order], wanted) for lines in seeds]
            return self.scorer.from_statistics("chrf", significance.resampled(np.array(statistics)))

        gain = significance.change(chrf(sample), chrf(np.roll(sample, 1)))
        return gain.value <= 0 or gain.p >= significance.LEVEL

    def _scores(self, system: System, probe: str | None, rows: Rows) -> np.ndarray:
        """(seeds, 1 + RESAMPLES). A probe's are means over its permutations."""
        parts = [self._statistics(system, probe, split)[:, :, positions] for split, positions in rows.items()]
        permutations = min(part.shape[1] for part in parts)
        statistics = np.concatenate([part[:, :permutations] for part in parts], 2)
        summed = significance.resampled(statistics)
        scores = accuracy_of(summed) if self.metric == WORDS else self.scorer.from_statistics(self.metric, summed)
        return scores.mean(1)

    def _statistics(self, system: System, probe: str | None, split: str) -> np.ndarray:
        """(seeds, permutations, rows, k). They come from one call, since each call to COMET loads its model."""
        if (system, probe, split) not in self._known:
            seeds = [output.splits[split].rows for output in system.outputs]
            written = [rows.probes[probe] if probe else [rows.hypotheses] for rows in seeds]
            permutations = min(map(len, written))
            copies = len(seeds) * permutations
            hypotheses = [line for versions in written for lines in versions[:permutations] for line in lines]
            if self.metric == WORDS:
                statistics = word_statistics((seeds[0].expected_words or []) * copies, hypotheses)
            else:
                references = seeds[0].all_references * copies
                sources = seeds[0].sources * copies or None
                language = system.first.source_language
                statistics = self.scorer.statistics(self.metric, hypotheses, references, sources, language)
            self._known[system, probe, split] = statistics.reshape(len(seeds), permutations, -1, statistics.shape[-1])
        return self._known[system, probe, split]


def all_rows(system: System, splits: Sequence[str]) -> Rows:
    """Without the rows that an earlier split has too, as a renamed test set does: they are no new evidence."""
    rows, earlier = {}, set[Hashable]()
    for split in splits:
        content = system.first.splits[split].rows
        blank = [""] * len(content.ids)
        keys = list(zip(content.sources or blank, content.all_references, content.real_images or blank, strict=True))
        rows[split] = np.flatnonzero([key not in earlier for key in keys])
        earlier.update(keys)
    return rows


def count(rows: Rows) -> int:
    return sum(map(len, rows.values()))


def with_p(test: Test, corrected_p: float) -> Test:
    significant = corrected_p < significance.LEVEL and not test.lacks
    return test.model_copy(update={"p_holm": min(1.0, corrected_p), "significant": significant})


def corrected(family: Sequence[Test]) -> list[Test]:
    return list(map(with_p, family, significance.holm([test.p for test in family]))) if family else []


def _test(
    system: System,
    kind: str,
    against: str,
    rows: Rows,
    family: Family,
    estimate: significance.Estimate,
    lacks_seeds: bool,
) -> Test:
    test = Test(
        system=system.name,
        kind=kind,
        against=against,
        split=" + ".join(rows),
        family=family,
        rows=count(rows),
        delta=estimate.value,
        interval=estimate.interval,
        p=estimate.p,
        p_holm=estimate.p,
        significant=False,
        lacks="rows" if count(rows) < significance.FEWEST_ROWS else "seeds" if lacks_seeds else None,
    )
    return with_p(test, estimate.p)
