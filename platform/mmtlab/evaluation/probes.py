"""Translate a split with the right images, and with each way of spoiling them."""

from collections.abc import Iterator

import numpy as np
import torch

from mmtlab.job.settings import Evaluate
from mmtlab.model.batch import Examples, by_length
from mmtlab.model.network import Network
from mmtlab.model.objective import sentence_nll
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


@torch.inference_mode()
def contrastive_accuracy(network: Network, right: Examples, wrong: Examples) -> float:
    """CoMMuTE's score: the share of rows whose right translation has strictly lower perplexity."""

    def per_token(examples: Examples) -> np.ndarray:
        lengths = examples.target.lengths
        nll = np.empty(len(lengths))
        for rows in by_length(lengths, 1024):
            nll[rows] = sentence_nll(network, examples.batch(rows)).cpu().numpy()
        return nll / lengths

    return 100 * float(np.mean(per_token(right) < per_token(wrong)))
