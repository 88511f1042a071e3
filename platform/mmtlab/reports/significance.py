"""Is a difference in a score more than the luck of the test sentences and of the training seeds?

A bootstrap over sentences alone calls two seeds of one system different far too often. So the
difference is set against the sum of two errors: a normal one, whose variance is a paired bootstrap's
over sentences, and a Student-t one from the spread over seeds.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

LEVEL = 0.05
RESAMPLES = 1000
FEWEST_ROWS = 10  # a bootstrap of fewer says nothing
QUANTILES = 20_000
SMALLEST_P = 1e-4  # as far as the quantiles resolve


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]
    p: float  # two-sided, that the true value is zero
    has_spread: bool  # whether the luck of seeds was measured


def resampled(statistics: np.ndarray) -> np.ndarray:
    """(..., rows, k) to (..., 1 + RESAMPLES, k): sums over the rows, then over resamples that all systems share."""
    return _draws(statistics.shape[-2]) @ statistics


def level(scores: np.ndarray) -> Estimate:
    """One system's score. `scores` is (seeds, 1 + RESAMPLES)."""
    return _estimate(scores.mean(0), [scores[:, 0]])


def difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Between two ways to train, each (seeds, 1 + RESAMPLES)."""
    return _estimate(first.mean(0) - second.mean(0), [first[:, 0], second[:, 0]])


def change(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Of the same models under two conditions. It speaks of these very models, so only the sentences are luck."""
    return _estimate(first.mean(0) - second.mean(0), [])


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values corrected for their number."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected[np.argsort(order)].tolist()


def holm_factors(p_values: Sequence[float]) -> list[int]:
    """What Holm's procedure multiplies each p-value by: the number of hypotheses that still stand at its turn."""
    factors = [0] * len(p_values)
    standing = len(p_values)
    for index in np.argsort(p_values).tolist():
        factors[index] = standing
        if p_values[index] * standing < LEVEL:
            standing -= 1
    return factors


def _estimate(samples: np.ndarray, seed_groups: Sequence[np.ndarray]) -> Estimate:
    """`samples` is (1 + RESAMPLES,): the value, then its resamples. Each group has one system's score for each seed."""
    value = float(samples[0])
    sentence_error = max(float(samples[1:].std()), 1e-9)
    freedom = sum(len(group) - 1 for group in seed_groups)
    seed_luck = np.zeros(1)
    if freedom:
        variance = sum(((group - group.mean()) ** 2).sum() for group in seed_groups) / freedom
        seed_luck = np.sqrt(variance * sum(1 / len(group) for group in seed_groups)) * _student_quantiles(freedom)

    def chance_beyond(distance: float) -> float:
        return 2 * float(special.ndtr((seed_luck - distance) / sentence_error).mean())

    farthest = seed_luck.max() + 10 * sentence_error
    margin = optimize.brentq(lambda distance: chance_beyond(distance) - LEVEL, 0, farthest, xtol=1e-5)
    p = min(1, max(SMALLEST_P, chance_beyond(abs(value))))
    return Estimate(value, (value - margin, value + margin), p, bool(freedom))


@cache
def _student_quantiles(freedom: int) -> np.ndarray:
    return special.stdtrit(freedom, (np.arange(QUANTILES) + 0.5) / QUANTILES)


@lru_cache(maxsize=8)
def _draws(rows: int) -> np.ndarray:
    """(1 + RESAMPLES, rows): how often each resample takes each row."""
    draws = np.random.default_rng(0).multinomial(rows, np.full(rows, 1 / rows), RESAMPLES)
    return np.vstack([np.ones(rows), draws])
