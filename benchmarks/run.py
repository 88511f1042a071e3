"""Measure mmtlab beside its peers, in one run on one machine. Prints one JSON line for each benchmark."""

import argparse
import json
import tempfile
from pathlib import Path

import torch

from against_fairseq import parity, training, translation, whole_run
from against_plain_loops import drawing, extraction, methods
from bench import Bench
from overheads import scale, start_up, sweep_gain, sweep_overhead

BESIDE_PEERS = training, whole_run, parity, translation, methods, extraction, drawing
ALL = {f.__name__: f for f in (*BESIDE_PEERS, sweep_overhead, sweep_gain, start_up, scale)}


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).expanduser().resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(ALL)} (default: all), and key=value job overrides")
    parser.add_argument("--multi30k", type=path, default="~/data/multi30k")
    parser.add_argument("--images", type=path, help="a folder of JPEG photographs")
    parser.add_argument("--fairseq", type=path, help="fairseq's environment")
    parser.add_argument("--folder", type=path, help="keep the work here; timings need a fresh one")
    parser.add_argument("--updates", type=int, help="updates for each training")
    parser.add_argument("--count", type=int, help="images, rows or trials")
    options = parser.parse_args()
    overrides = [name for name in options.names if "=" in name]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        gpu = torch.cuda.is_available()
        bench = Bench(
            options.multi30k, options.images, options.fairseq, folder, options.updates, options.count, overrides, gpu
        )
        for name in [name for name in options.names if name not in overrides] or ALL:
            print(
                json.dumps({"benchmark": name, **{key: round(v, 3) for key, v in ALL[name](bench).items()}}), flush=True
            )


if __name__ == "__main__":
    main()
