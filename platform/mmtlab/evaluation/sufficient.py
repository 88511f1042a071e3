"""Per-sentence statistics whose sum gives a corpus's score, so that a test can resample them."""

from collections.abc import Sequence

import numpy as np
import sacrebleu
from sacrebleu.metrics import BLEU, CHRF

from mmtlab.errors import RunError

References = Sequence[tuple[str, ...]]  # for each row


def streams(references: References) -> list[list[str | None]]:
    """As sacreBLEU takes them: the first reference of every row, then the second, with None where a row has none."""
    most = max(map(len, references))
    return [[lines[turn] if turn < len(lines) else None for lines in references] for turn in range(most)]


def bleu_statistics(bleu: BLEU, hypotheses: Sequence[str], references: References) -> np.ndarray:
    """(rows, 10): both lengths, then the matching and the total n-grams."""
    scores = [bleu.sentence_score(*row) for row in zip(hypotheses, references, strict=True)]
    return np.array([[score.sys_len, score.ref_len, *score.counts, *score.totals] for score in scores], np.float64)


def bleu_of(summed: np.ndarray) -> np.ndarray:
    """(..., 10) to (...): sacreBLEU's score with its default smoothing."""
    length, reference, matches, totals = np.split(summed, [1, 2, 6], axis=-1)
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    brevity = np.minimum(0, 1 - reference / np.maximum(length, 1))[..., 0]
    score = 100 * np.exp(brevity + np.log(smoothed / np.maximum(totals, 1)).mean(-1))
    return score * (totals > 0).all(-1) * (matches > 0).any(-1)


def chrf_statistics(hypotheses: Sequence[str], references: References) -> np.ndarray:
    """(rows, 18): for each order, the n-grams of the hypothesis, of the best reference, and of both.

    sacreBLEU keeps these private, so the first row is checked against its public score.
    """
    chrf = CHRF()
    try:
        statistics = np.array(chrf._extract_corpus_statistics(hypotheses, streams(references)), np.float64)  # type: ignore[arg-type]
        agrees = np.isclose(chrf_of(statistics[0]), chrf.sentence_score(hypotheses[0], references[0]).score)
    except (AttributeError, TypeError, ValueError):
        agrees = np.False_
    if not agrees:
        raise RunError(f"sacreBLEU {sacrebleu.__version__} does not give chrF's statistics. Install sacrebleu 2.5.")
    return statistics


def chrf_of(summed: np.ndarray) -> np.ndarray:
    """(..., 18) to (...): precision and recall are means over the orders that both sides have."""
    written, wanted, matches = (summed[..., start::3] for start in range(3))  # (..., orders)
    counts = (written > 0) & (wanted > 0)
    orders = np.maximum(counts.sum(-1), 1)
    precision = (counts * matches / np.maximum(written, 1)).sum(-1) / orders
    recall = (counts * matches / np.maximum(wanted, 1)).sum(-1) / orders
    weight = CHRF.BETA**2
    return 100 * (1 + weight) * precision * recall / np.maximum(weight * precision + recall, 1e-16)


def mean_statistics(scores: Sequence[float]) -> np.ndarray:
    """(rows, 2): each sentence's score, and a count of one."""
    return np.column_stack([scores, np.ones(len(scores))])


def mean_of(summed: np.ndarray) -> np.ndarray:
    """(..., 2) to (...)."""
    return summed[..., 0] / summed[..., 1]
