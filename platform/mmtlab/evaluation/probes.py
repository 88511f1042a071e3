"""Translate a split with the right images, and with each way of spoiling them."""

from collections.abc import Iterator

import numpy as np

from mmtlab.job.settings import Evaluate
from mmtlab.model.batch import Examples
from mmtlab.model.network import Network
from mmtlab.model.objective import log_probabilities
from mmtlab.vision.pictures import Pictures


def conditions(pictures: Pictures | None, settings: Evaluate) -> Iterator[tuple[str, Pictures | None]]:
    """Each probe's name with its images. A shuffle comes once for each permutation."""
    if pictures is None:
        return
    for seed in range(settings.shuffles):
        yield "shuffled", pictures.shuffled(seed, drawn_too=False)
        if pictures.drawn:
            yield "shuffled_both", pictures.shuffled(seed, drawn_too=True)
    for probe in dict.fromkeys(settings.probes):
        if probe == "no_image":
            yield probe, None
        elif pictures.drawn:
            yield probe, pictures.only(probe.removesuffix("_only"))


def contrastive_accuracy(network: Network, right: Examples, wrong: Examples, guidance: float = 1) -> float:
    """CoMMuTE's score: the share of rows whose right translation has strictly lower perplexity."""
    of_right, of_wrong = (log_probabilities(network, each, guidance) / each.target.lengths for each in (right, wrong))
    return 100 * float(np.mean(of_right > of_wrong))
