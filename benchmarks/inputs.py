"""Sentences, images and jobs that benchmarks make for themselves."""

import json
import string
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from bench import Bench, Pairs, Skipped
from mmtlab.cores import usable_cores

PHOTOGRAPH_SIZE = 500, 375  # Flickr30k's usual
VALID_ROWS = 8


def made_up_pairs(count: int) -> Pairs:
    """About as long as Multi30k's, of words with Zipf's frequencies. A target is its source, backwards."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in rng.choice(list(string.ascii_lowercase), (5000, 5))])
    weights = 1 / np.arange(1, len(words) + 1)
    lengths = 4 + rng.gamma(4, 2.2, count).astype(int)
    sentences = [rng.choice(words, length, p=weights / weights.sum()) for length in lengths]
    return [(" ".join(sentence), " ".join(sentence[::-1])) for sentence in sentences]


def noise(seed: int, size: tuple[int, int]) -> Image.Image:
    width, height = size
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def write_jpegs(bench: Bench, folder: Path, count: int) -> list[Path]:
    """JPEGs of Flickr30k's size: at most `count` of the given photographs, or else that many of smoothed noise."""
    given = sorted(bench.images.glob("*.jpg"))[:count] if bench.images else []
    if bench.images and not given:
        raise Skipped(f"{bench.images} holds no .jpg files. Without --images, JPEGs are made.")
    folder.mkdir(parents=True, exist_ok=True)

    def write(number: int) -> Path:
        image = Image.open(given[number]).convert("RGB") if given else noise(number, (125, 94))
        file = folder / f"{number}.jpg"
        image.resize(PHOTOGRAPH_SIZE, Image.Resampling.BICUBIC).save(file, quality=92)
        return file

    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(write, range(len(given) or count)))


def write_pairs(file: Path, pairs: Pairs) -> Path:
    """As a table with a header."""
    file.write_text("\n".join(map("\t".join, [("source", "target"), *pairs])), encoding="utf-8")
    return file


def write_table_job(folder: Path, pairs: Pairs, images: Sequence[Path], **settings: object) -> Path:
    """A job with a row for each image. It validates on its first rows, so that no further image is needed."""
    rows = [f"{source}\t{target}\t{image}" for (source, target), image in zip(pairs, images, strict=True)]
    for split, some in (("train", rows), ("valid", rows[:VALID_ROWS])):
        (folder / f"{split}.tsv").write_text("\n".join(["source\ttarget\timage", *some]), encoding="utf-8")
    data = {
        "corpus": "table",
        "source": "en",
        "target": "de",
        "train": "train.tsv",
        "valid": "valid.tsv",
        "text": "tokenized",
        "tsv_quotes": "text",
    }
    job = folder / "job.yaml"
    job.write_text(json.dumps({"data": data, "tracking": {"enabled": False}, **settings}), encoding="utf-8")
    return job
