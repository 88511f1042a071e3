"""Is a difference in BLEU more than the luck of the test sentences and of the training seeds?

A bootstrap over sentences alone calls two seeds of one system different far too often. So the
difference is set against the sum of two errors: a normal one, whose variance is a paired bootstrap's
over sentences, and a Student-t one from the spread over seeds.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU
from scipy import special

LEVEL = 0.05
RESAMPLES = 1000
ASSUMED_SEED_SPREAD = 1.0  # BLEU; stands in where one seed each leaves the spread unknown


class Difference(NamedTuple):
    delta: float
    p: float  # two-sided
    assumed_spread: bool


def sentence_statistics(bleu: BLEU, hypotheses: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """(rows, 10): both lengths, then the matching and the total n-grams."""
    return np.array(bleu._extract_corpus_statistics(hypotheses, [references]), np.float64)


def bleu_of(statistics: np.ndarray) -> np.ndarray:
    """sacreBLEU's score, with its default smoothing, of summed statistics along the last axis."""
    length, reference, matches, totals = np.split(statistics, [1, 2, 6], axis=-1)
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    brevity = np.minimum(0, 1 - reference / np.maximum(length, 1))[..., 0]
    score = 100 * np.exp(brevity + np.log(smoothed / np.maximum(totals, 1)).mean(-1))
    return score * (totals > 0).all(-1) * (matches > 0).any(-1)


def resampled(statistics: np.ndarray) -> np.ndarray:
    """(..., rows, 10) to (..., 1 + RESAMPLES): BLEU on the rows, then on resamples that all systems share."""
    rows = statistics.shape[-2]
    draws = np.random.default_rng(0).multinomial(rows, np.full(rows, 1 / rows), RESAMPLES)
    return bleu_of(np.vstack([np.ones(rows), draws]) @ statistics)


def difference(first: np.ndarray, second: np.ndarray, same_models: bool = False) -> Difference:
    """Compare two systems, each (seeds, 1 + RESAMPLES). With `same_models`, seed i of both is one trained model."""
    deltas = first.mean(0) - second.mean(0)
    groups = [first[:, 0] - second[:, 0]] if same_models else [first[:, 0], second[:, 0]]
    freedom = sum(len(group) - 1 for group in groups)
    quantiles = (np.arange(20_000) + 0.5) / 20_000
    if freedom:
        spread = np.sqrt(sum(((group - group.mean()) ** 2).sum() for group in groups) / freedom)
        seed_luck = spread * special.stdtrit(freedom, quantiles)
    else:
        seed_luck = ASSUMED_SEED_SPREAD * special.ndtri(quantiles)
    seed_luck *= np.sqrt(sum(1 / len(group) for group in groups))
    p = 2 * special.ndtr((seed_luck - abs(deltas[0])) / max(deltas[1:].std(), 1e-9)).mean()
    return Difference(float(deltas[0]), float(np.clip(p, 1e-4, 1)), not freedom)


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values corrected for their number."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected[np.argsort(order)].tolist()
