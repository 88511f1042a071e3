"""COMET. It cannot be installed beside transformers 5, so it runs from an environment of its own."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from pathlib import Path

from mmtlab.errors import InputError, RunError, redact

REQUIREMENTS = ["unbabel-comet==2.2.7", "setuptools<81"]
PROGRAM = """
import json, os, sys
import comet, torch
name, file = sys.argv[1:]
model = comet.load_from_checkpoint(name if os.path.isfile(name) else comet.download_model(name))
rows = json.load(open(file))
score = model.predict(rows, gpus=int(torch.cuda.is_available()), progress_bar=False).system_score if rows else 0
json.dump(score, open(file, "w"))
"""


def environment() -> Path:
    return Path(os.environ.get("MMTLAB_COMET_ENV") or Path.home() / ".cache/mmtlab/comet")


def model_name() -> str:
    return os.environ.get("MMTLAB_COMET_MODEL", "Unbabel/wmt22-comet-da")


def set_up() -> Path:
    """Make the environment, and load the model once so that nothing is left to fail after training."""
    venv.create(environment(), with_pip=True, symlinks=True)
    if subprocess.run(
        [environment() / "bin/python", "-m", "pip", "install", *REQUIREMENTS], stdout=sys.stderr
    ).returncode:
        raise RunError("pip could not install COMET; its messages are above.")
    _run([])
    (environment() / "ready").write_text(model_name())
    return environment()


def require() -> None:
    ready = environment() / "ready"
    if not ready.is_file() or ready.read_text() != model_name():
        raise InputError(f"COMET ({model_name()}) is not set up. Run: mmtlab setup-comet")


def score(sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[str]) -> tuple[float, str]:
    rows = [{"src": s, "mt": h, "ref": r} for s, h, r in zip(sources, hypotheses, references, strict=True)]
    return 100 * _run(rows), f"{REQUIREMENTS[0]}|{model_name()}"


def _run(rows: list[dict[str, str]]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.json")
        file.write_text(json.dumps(rows))
        command = [str(environment() / "bin/python"), "-I", "-c", PROGRAM, model_name(), str(file)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        if done.returncode:
            raise RunError(f"COMET failed with {model_name()}: {redact(done.stderr.strip()[-500:])}")
        return json.loads(file.read_text())
