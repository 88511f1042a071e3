"""The commands around a training, as a user calls them, each on a small input and on a large one."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.error import URLError
from urllib.request import Request, urlopen

import mmtlab
from against_fairseq import model_to_decode
from bench import Bench, Figures, Pairs, end_tree, require_installed
from inputs import write_pairs
from mmtlab.corpus.text import read_lines

SIZES = {"small": (200, 1), "large": (10_000, 12)}  # rows, and runs in the workspace
VALID_ROWS = 20  # an untrained model writes the longest translations allowed, which would swamp the overhead
START_SECONDS = 120


def commands(bench: Bench) -> Figures:
    """Seconds for each whole command, at its first call."""
    model = model_to_decode(bench)
    figures = {}
    for size, (rows, runs) in SIZES.items():
        workspace = f"commands-{size}"
        pairs = bench.pairs("train")[:rows]
        train = write_pairs(bench.folder / f"{workspace}-train.tsv", pairs)
        valid = write_pairs(bench.folder / f"{workspace}-valid.tsv", bench.pairs("val")[:VALID_ROWS])
        job = bench.job("data.corpus=table", f"data.train={train}", f"data.valid={valid}", "train.max_updates=1")
        seconds = {
            "check": bench.mmtlab("check", *job, workspace=workspace).seconds,
            "one_update": bench.run(*job, workspace=workspace).seconds,
        }
        bench.run(*job, f"seed={list(range(1, (bench.count or runs) + 1))}", workspace=workspace, inline=True)
        seconds["list"] = bench.mmtlab("list", workspace=workspace).seconds

        output = bench.folder / f"{workspace}-translations.txt"
        seconds["evaluate"] = bench.mmtlab(
            "evaluate", model, "--test", train, "--output", output, workspace=workspace
        ).seconds
        seconds["compare"] = bench.mmtlab("compare", *_two_systems(output, pairs), workspace=workspace).seconds
        figures |= {f"{size}_{command}_seconds": value for command, value in seconds.items()}
    return figures


def _two_systems(output: Path, pairs: Pairs) -> list[object]:
    """The arguments that compare some translations with the same less their last words."""
    shorter, references = output.with_suffix(".shorter"), output.with_suffix(".references")
    shorter.write_text("\n".join(line.rsplit(" ", 1)[0] for line in read_lines(output)), encoding="utf-8")
    references.write_text("\n".join(target for _, target in pairs), encoding="utf-8")
    return [f"whole={output}", f"shorter={shorter}", "--ref", references, "--lang", "de", "--tokenized"]


def served(bench: Bench) -> Figures:
    """The median wait for one sentence, and the wait for all at once: from MLflow's server, and from a loaded model."""
    require_installed("mlflow")
    model = model_to_decode(bench)
    sources = read_lines(bench.text("val", "en"))[: bench.count or 1000]
    requests = [*([source] for source in sources[:100]), sources]
    translator = mmtlab.load(model)
    figures, answers = {}, []
    with _serving(bench.mmtlab("register", model, "--name", "timed", workspace="served").json) as url:
        for name, translate in {"served": lambda some: _ask(url, some), "loaded": translator.translate}.items():
            seconds = []
            for sentences in requests:
                started = time.perf_counter()
                translations = translate(sentences)
                seconds.append(time.perf_counter() - started)
            answers.append(translations)
            figures[f"{name}_one_milliseconds"] = 1000 * median(seconds[:-1])
            figures[f"{name}_all_seconds"] = seconds[-1]
    return figures | {"sentences": len(sources), "same": sum(a == b for a, b in zip(*answers, strict=True))}


def _ask(url: str, sentences: list[str]) -> list[str]:
    body = json.dumps({"dataframe_records": [{"sentence": sentence} for sentence in sentences]}).encode()
    with urlopen(Request(f"{url}/invocations", body, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)["predictions"]


@contextmanager
def _serving(registered: dict[str, str]) -> Iterator[str]:
    """Yields the address of a server on loopback, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = ["-m", registered["uri"], "--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    env = os.environ | {
        "MLFLOW_TRACKING_URI": registered["tracking_uri"],
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # MLflow starts uvicorn by name
    }
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "models", "serve", *options], env=env, stdout=subprocess.DEVNULL
    )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("MLflow's server did not start.")
            time.sleep(0.5)
        yield url
    finally:
        if server.poll() is None:
            end_tree(server.pid)
        server.wait()


def _answers(url: str) -> bool:
    try:
        with urlopen(f"{url}/ping"):
            return True
    except URLError:
        return False
