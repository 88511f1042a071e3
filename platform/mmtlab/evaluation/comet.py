"""COMET. It cannot be installed beside transformers 5, so it runs from an environment of its own."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

from mmtlab.errors import InputError, RunError, redact

COMET = "unbabel-comet==2.2.7"
# What it needs to score, without its caps on NumPy and protobuf: the versions that they allow predate Python 3.14.
DEPENDENCIES = [
    "entmax>=1.1,<2",
    "huggingface-hub<1",
    "numpy>=2.3.2",
    "pandas",
    "protobuf>=5",
    "pytorch-lightning>=2,<3",
    "sacrebleu>=2,<3",
    "scipy",
    "sentencepiece",
    "setuptools<81",
    "torch",
    "torchmetrics>=0.10.2,<0.11",
    "transformers>=4.17,<5",
]
PROGRAM = """
import functools, json, os, sys
functools._HashedSeq = tuple  # COMET makes its cache's keys with it, and Python 3.14 has tuples in its place
import comet, torch
name, file = sys.argv[1:]
model = comet.load_from_checkpoint(name if os.path.isfile(name) else comet.download_model(name))
rows = json.load(open(file))
scores = model.predict(rows, gpus=int(torch.cuda.is_available()), progress_bar=False).scores
json.dump(scores, open(file, "w"))
"""
PROBE = {"src": "A dog runs.", "mt": "Ein Hund rennt.", "ref": "Ein Hund läuft."}


def environment() -> Path:
    return Path(os.environ.get("MMTLAB_COMET_ENV") or Path.home() / ".cache/mmtlab/comet")


def model_name() -> str:
    return os.environ.get("MMTLAB_COMET_MODEL", "Unbabel/wmt22-comet-da")


def set_up() -> Path:
    """Make the environment, and score one row so that nothing is left to fail after training."""
    venv.create(environment(), with_pip=True, symlinks=True)
    _install(*DEPENDENCIES)
    _install("--no-deps", COMET)
    _run([PROBE])
    (environment() / "ready").write_text(model_name())
    return environment()


def require() -> None:
    ready = environment() / "ready"
    if not ready.is_file() or ready.read_text() != model_name():
        raise InputError(f"COMET ({model_name()}) is not set up. Run: mmtlab setup-comet")


def signature() -> str:
    return f"{COMET}|{model_name()}"


def sentence_scores(
    sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[tuple[str, ...]]
) -> list[float]:
    """On a scale of 100. COMET reads one reference at a time, so a row with several gets the mean."""
    rows = [
        {"src": source, "mt": hypothesis, "ref": line}
        for source, hypothesis, lines in zip(sources, hypotheses, references, strict=True)
        for line in lines
    ]
    scores = iter(_run(rows))
    return [100 * fmean(islice(scores, len(lines))) for lines in references]


def _install(*arguments: str) -> None:
    command = [str(environment() / "bin/python"), "-m", "pip", "install", "--no-warn-conflicts", *arguments]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise RunError("pip could not install COMET; its messages are above.")


def _run(rows: list[dict[str, str]]) -> list[float]:
    # Lightning would take Slurm's variables to mean that it is one rank of a distributed job.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.json")
        file.write_text(json.dumps(rows))
        command = [str(environment() / "bin/python"), "-I", "-c", PROGRAM, model_name(), str(file)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=variables)
        if done.returncode:
            raise RunError(f"COMET failed with {model_name()}: {redact(done.stderr.strip()[-500:])}")
        return json.loads(file.read_text())
