"""The command line that run.py and gpu_check.py share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from bench import Bench


def path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parser_for(description: str | None, names: Collection[str]) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("words", nargs="*", help=f"any of {', '.join(names)} (default: all), and key=value overrides")
    parser.add_argument("--multi30k", type=path, default="~/data/multi30k")
    parser.add_argument("--images", type=path, help="a folder of JPEG photographs; without it, JPEGs are made")
    parser.add_argument("--fairseq", type=path, help="fairseq's environment")
    parser.add_argument("--model", type=path, help="a text-only En-De model to decode with; without it, one is trained")
    parser.add_argument("--folder", type=path, help="keep the work in this new folder")
    parser.add_argument("--updates", type=positive, help="updates for each training")
    parser.add_argument("--count", type=positive, help="images, rows, trials or tries")
    return parser


def chosen(parser: ArgumentParser, options: Namespace, names: Collection[str]) -> list[str]:
    """The names that were asked for. Refuses options that would spoil the figures."""
    asked = list(dict.fromkeys(word for word in options.words if "=" not in word))
    if unknown := [name for name in asked if name not in names]:
        parser.error(f"'{unknown[0]}' is none of {', '.join(names)}.")
    if options.folder and any(options.folder.glob("*")):
        parser.error(f"{options.folder} is not empty, and finished work would be timed as new. Name a new folder.")
    return asked or list(names)


@contextmanager
def bench_of(options: Namespace) -> Iterator[Bench]:
    with TemporaryDirectory(prefix="mmtlab-bench-") as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        yield Bench(
            folder=folder,
            multi30k=options.multi30k,
            images=options.images,
            fairseq=options.fairseq,
            model=options.model,
            updates=options.updates,
            count=options.count,
            overrides=tuple(word for word in options.words if "=" in word),
            gpu=torch.cuda.is_available(),
        )
