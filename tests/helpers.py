"""Small corpora, networks and processes for the tests."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

from bench import end_tree
from mmtlab.job.load import preset_names
from mmtlab.job.settings import Model
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.fusions import fusion_class
from mmtlab.model.network import Network
from mmtlab.model.transformer import Transformer
from mmtlab.toy.corpus import all_scenes
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.table import FeatureTable

ROOT = Path(__file__).parents[1]
FROM_SCRATCH = [name for name in preset_names() if name not in ("imco_pretrained", "zerommt")]
CPU = torch.device("cpu")
MMTLAB = [sys.executable, "-m", "mmtlab"]
SMALL_JOB = """
data: {corpus: table, train: train.tsv, valid: valid.tsv, test: {mine: test.tsv}, images: images,
  source: en, target: de}
subwords: {merges: 80, joint: true}
model: {width: 16, ffn: 32, heads: 2, encoder_layers: 1, decoder_layers: 1, dropout: 0.1}
train: {tokens_per_update: 256, batch_tokens: 128, max_updates: 12, warmup: 4, validate_every: 4, average: 2,
  patience: null}
evaluate: {beam: 2}
variants:
  imco: {fusion: {blocks: 1, queries: 2, width: 16}}
"""
# For the demo's job: enough for every preset to learn the toy corpus.
ONE_LONG_TRAINING = ["seed=1", "controls=[]", "train.max_updates=700", "train.lr=0.005", "model.pre_norm=false"]
# What the changelog gives to restore the preset of version 0.1.
IMCO_AS_RELEASED = ["fusion.join=gated", "loss={itc: 0.1, ot_spread: 0}", "gate.pooled=false"]
INTO_ENGLISH = [
    "data.source=tr",
    "data.target=en",
    "imagine.prompter.model={width: 16, ffn: 32, heads: 2, encoder_layers: 1, decoder_layers: 1}",
    "imagine.prompter.train={max_updates: 12, warmup: 4}",
]


def write_small_job(folder: Path) -> Path:
    rng = random.Random(0)
    scenes = iter(rng.sample(all_scenes(), 60))
    (folder / "images").mkdir(parents=True)
    for split, count in (("train", 41), ("valid", 6), ("test", 7)):
        lines = ["source\ttarget\timage"]
        for index, scene in zip(range(count), scenes, strict=False):
            scene.draw(rng).save(folder / f"images/{split}{index}.png")
            lines.append(f"{scene.english}\t{scene.german}\t{split}{index}.png")
        (folder / f"{split}.tsv").write_text("\n".join(lines) + "\n")
    (folder / "job.yaml").write_text(SMALL_JOB)
    return folder / "job.yaml"


def with_clip(toy: Path) -> list[str]:
    clip = toy.parent / "clip"
    return [f"vision.encoder={clip}", f"gate.encoder={clip}", "imagine.generator=retrieval"]


def run_inline(job: Path, *overrides: str, **options) -> dict:
    import mmtlab

    options.setdefault("workspace", job.parent / "workspace")
    return mmtlab.run(job, ["tracking.enabled=false", *overrides], inline=True, **options)


def cli(*arguments, status: int = 0, **options) -> subprocess.CompletedProcess:
    done = subprocess.run([*MMTLAB, *map(str, arguments)], capture_output=True, text=True, timeout=500, **options)
    assert done.returncode == status, done.stderr[-4000:]
    assert "Traceback" not in done.stderr, done.stderr[-4000:]
    return done


def cli_json(*arguments, **options) -> dict:
    return json.loads(cli(*arguments, "--json", **options).stdout)


def command(*arguments, status: int = 0, input: str = ""):
    """The command line in this process, which saves importing PyTorch again. Returns its `stdout` and `stderr`."""
    from typer.testing import CliRunner

    from mmtlab.cli import app

    done = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def command_json(*arguments, **options) -> dict:
    return json.loads(command(*arguments, "--json", **options).stdout)


def stamps(folder: Path, pattern: str) -> dict[Path, int]:
    return {file: file.stat().st_mtime_ns for file in folder.glob(pattern)}


def weights_of(run: dict) -> dict[str, torch.Tensor]:
    return load_file(Path(run["model"]) / "model.safetensors")


def history_of(run: dict) -> list[dict[str, float]]:
    return json.loads(Path(run["dir"], "training.json").read_text())["history"]


def rows_of(run: dict, split: str = "mine") -> dict:
    """A split's rows, with all that the run wrote for them."""
    return json.loads(Path(run["translations"][split]).with_suffix(".json").read_text())


def assert_same_weights(first: dict, second: dict) -> None:
    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)


def network_of(fusion: str | None, vocabulary: int = 30, dropout: float = 0, **settings) -> Network:
    torch.manual_seed(0)
    shape = Model(width=16, ffn=32, heads=2, encoder_layers=2, decoder_layers=2, dropout=dropout)
    kind = fusion and fusion_class(fusion)
    settings = {"blocks": 1, "queries": 3, "width": 16, **settings} if fusion == "imco" else settings
    backbone = Transformer(shape, (vocabulary, vocabulary), True, bool(kind and kind.decoder_reads_image))
    return Network(backbone, kind and kind(kind.Settings(**settings), shape, 12), start=0, end=0)


def examples_of(rows: int = 7, vocabulary: int = 30, device: torch.device = CPU, end: int = 0) -> Examples:
    rng = np.random.default_rng(0)
    sides = [[[*rng.integers(3, vocabulary, rng.integers(1, 9)), end] for _ in range(rows)] for _ in range(2)]
    real, drawn = (FeatureTable.of(torch.tensor(rng.normal(size=(rows, 4, 12))).half().to(device)) for _ in range(2))
    return Examples(*(Sentences(side, device) for side in sides), Pictures(real, np.arange(rows) // 2, drawn))


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds: float = 200):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, psutil.Error):
            if found := condition():
                return found
        time.sleep(0.05)
    raise TimeoutError("it did not happen")


@contextmanager
def background(command, log: Path, ready: str | None = None, **options):
    with log.open("a") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        if ready:
            wait_for(lambda: process.poll() is not None or urlopen(ready, timeout=5))
            assert process.poll() is None, log.read_text()[-3000:]
        yield process
    finally:
        if process.poll() is None:
            end_tree(process.pid)
        process.wait()


def mlflow_runs(place: Path | str) -> list:
    from mlflow import MlflowClient

    client = MlflowClient(place if isinstance(place, str) else f"sqlite:///{place}/mlflow.db")
    return list(client.search_runs([experiment.experiment_id for experiment in client.search_experiments()]))


@contextmanager
def mlflow_server(folder: Path, port: int | None = None):
    url = f"http://127.0.0.1:{port or free_port()}"
    options = ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", folder / "artifacts"]
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        url.rpartition(":")[2],
        "--workers",
        1,
    ]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with background([*command, *options], folder / "mlflow.log", f"{url}/health", env=env) as process:
        yield process, url


@contextmanager
def browser_page(width: int):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": width, "height": 900})
        browser.close()
