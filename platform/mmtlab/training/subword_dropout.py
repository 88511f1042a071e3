"""Subword dropout: each training row in several random segmentations, of which an epoch takes one on average.

The segmentations are drawn before training, so that the batches' shapes stay fixed. They follow from the seed, which
the tokenizers library's own dropout does not.
"""

from itertools import pairwise

import numpy as np

from mmtlab.corpus.subwords import Merges, Subwords
from mmtlab.model.batch import Examples, Sentences

MOST_VERSIONS = 16  # of a row
MOST_ROWS = 1_000_000  # in all versions together; a large corpus has fewer versions


def with_subword_dropout(examples: Examples, subwords: Subwords, rate: float, seed: int) -> Examples:
    count = len(examples.source.lengths)
    versions = min(MOST_VERSIONS, max(1, MOST_ROWS // count))
    rows = np.arange(count).repeat(versions)
    rng = np.random.default_rng(seed)
    source_merges, target_merges = subwords.merges()
    weights = np.ones(count) if examples.weights is None else examples.weights
    return Examples(
        source=_split(examples.source.rows(rows), source_merges, rate, rng),
        target=_split(examples.target.rows(rows), target_merges, rate, rng),
        pictures=examples.pictures and examples.pictures.rows(rows[rows < examples.with_images]),
        weights=weights[rows] / versions,
    )


def _split(sentences: Sentences, merges: Merges, rate: float, rng: np.random.Generator) -> Sentences:
    """Undo each token's last merge with the chance `rate`, and then likewise for the two halves."""
    row_of = np.arange(len(sentences.lengths)).repeat(sentences.lengths)  # (tokens,)
    new_starts = sentences.lengths.cumsum() - sentences.lengths
    tokens = sentences.ids.cpu().numpy()[np.arange(len(row_of)) + (sentences.starts - new_starts)[row_of]]
    halves = np.zeros((max([tokens.max(), *merges]) + 1, 2), np.int64)  # (vocabulary, 2), 0 where there are none
    for token, pair in merges.items():
        halves[token] = pair

    undecided = np.arange(len(tokens))
    while len(undecided):
        is_chosen = (halves[tokens[undecided], 0] > 0) & (rng.random(len(undecided)) < rate)
        chosen = undecided[is_chosen]
        left, right = halves[tokens[chosen]].T
        tokens[chosen] = right
        tokens = np.insert(tokens, chosen, left)
        row_of = np.insert(row_of, chosen, row_of[chosen])
        lefts = chosen + np.arange(len(chosen))
        undecided = np.stack([lefts, lefts + 1], 1).flatten()

    ids = tokens.tolist()
    bounds = [0, *np.bincount(row_of).cumsum()]
    return Sentences([ids[start:end] for start, end in pairwise(bounds)], sentences.ids.device)
