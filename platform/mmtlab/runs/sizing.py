"""The presets' recipes are for Multi30k. A smaller corpus gets them in proportion, where the job does not say."""

import math

from mmtlab.job.settings import Job

FULL_SIZE = 20_000  # training rows from which a recipe stays as it was published
FEWEST_MERGES = 200
TOKEN_STEP = 256


def sized(job: Job, rows: int) -> Job:
    """Merges shrink with the corpus, so that each is still learnt from as many examples.

    An update and the warm-up each shrink by the square root of that, so the warm-up lasts as many epochs.
    """
    share = rows / FULL_SIZE
    if share >= 1 or job.pretrained:
        return job
    train = job.train
    tokens = TOKEN_STEP * math.ceil(train.tokens_per_update * math.sqrt(share) / TOKEN_STEP)
    derived: dict[str, dict[str, float]] = {
        "subwords": {"merges": max(FEWEST_MERGES, round(job.subwords.merges * share))},
        "train": {
            "tokens_per_update": tokens,
            "warmup": train.warmup if train.warmup < 1 else float(math.ceil(train.warmup * math.sqrt(share))),
        },
    }
    left_open = {
        section: {key: value for key, value in values.items() if not job.states(f"{section}.{key}")}
        for section, values in derived.items()
    }
    return job.changed(**left_open)
