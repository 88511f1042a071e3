"""What mmtlab costs beyond the training itself: start-up, and growth with the corpus."""

import random
from pathlib import Path
from statistics import median

import numpy as np

from bench import Bench, Figures, tokens_per_second, training_of
from inputs import write_pairs

POOLED_WIDTH = 2048  # ResNet-50's


def start_up(bench: Bench) -> Figures:
    """Medians of five: the help, and finished jobs run again."""
    tries = range(bench.count or 5)
    commands = {
        "multi30k": ["run", *bench.job("train.max_updates=2", "data.only_tests=[]", "evaluate.beam=1")],
        "demo": ["demo", *bench.overrides],
    }
    figures = {"help_seconds": median(bench.python("-m", "mmtlab", "--help").seconds for _ in tries)}
    for name, command in commands.items():
        figures[f"first_{name}_seconds"] = bench.mmtlab(*command, workspace="start-up").seconds
        figures[f"rerun_{name}_seconds"] = median(bench.mmtlab(*command, workspace="start-up").seconds for _ in tries)
    return figures


def scale(bench: Bench) -> Figures:
    """`gated` on Multi30k and on ten times its rows, with memory-mapped features: speed and peak resident memory."""
    figures = {}
    for times in (1, 10):
        files = [*_write_split(bench, "train", "train", times), *_write_split(bench, "valid", "val", 1)]
        length = f"train.max_updates={bench.updates or 60}"
        job = bench.job(*files, length, "method=gated", "data.corpus=table", "tracking.enabled=false")
        done = bench.run(*job, "--until", "train", workspace="scale", inline=True)
        run = done.job.runs[0]
        figures[f"x{times}_rows"] = training_of(run).rows
        figures[f"x{times}_tokens_per_second"] = tokens_per_second(run)
        figures[f"x{times}_peak_gb"] = done.peak_gb
        figures[f"x{times}_set_up_seconds"] = done.seconds - training_of(run).seconds
    return figures | {"time_per_row_ratio": figures["x1_tokens_per_second"] / figures["x10_tokens_per_second"]}


def _write_split(bench: Bench, split: str, name: str, copies: int) -> list[str]:
    """Returns the overrides that use it."""
    pairs = bench.pairs(name) * copies
    random.Random(0).shuffle(pairs)
    table = write_pairs(bench.folder / f"scale-{split}-{copies}.tsv", pairs)
    features = table.with_suffix(".npy")
    _write_features(features, len(pairs))
    return [f"data.{split}={table}", f"vision.features.{split}={features}"]


def _write_features(file: Path, rows: int) -> None:
    """A row at a time, because Linux counts this process's peak memory in its children's."""
    rng = np.random.default_rng(0)
    header = {"descr": "<f2", "fortran_order": False, "shape": (rows, POOLED_WIDTH)}
    with file.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, header)
        for _ in range(rows):
            out.write(rng.random(POOLED_WIDTH, np.float32).astype("<f2").tobytes())
