"""What all benchmarks share: their options, and timed calls of Python programs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from mmtlab.commands.run import JobResult, RunSummary
from mmtlab.corpus.text import read_lines
from mmtlab.runs.results import TrainingLog

ROOT = Path(__file__).resolve().parents[1]
Figures = dict[str, float]
Pairs = list[tuple[str, str]]


class Skipped(Exception):
    """Something that the benchmark needs is not here. The message says what."""


def require_installed(*modules: str) -> None:
    for module in modules:
        if not find_spec(module):
            raise Skipped(f"{module} is not installed.")


class Timed(NamedTuple):
    seconds: float
    stdout: str
    peak_gb: float

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)

    @property
    def job(self) -> JobResult:
        """What `mmtlab run` printed."""
        return JobResult.model_validate(self.json)


def timed(*command: object) -> Timed:
    with tempfile.TemporaryFile("w+", encoding="utf-8") as out:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        out.seek(0)
        return Timed(seconds, out.read(), usage.ru_maxrss / 1e6)


def end_tree(pid: int) -> None:
    """Kill a child process with all that it started, and wait for those. The caller waits for the child itself."""
    descendants = []
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(pid)
        descendants = child.children(recursive=True)
        child.kill()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(descendants, timeout=3)


def new_python(*arguments: object) -> Timed:
    return timed(sys.executable, *arguments)


@dataclass(frozen=True)
class Bench:
    folder: Path
    multi30k: Path
    images: Path | None = None
    fairseq: Path | None = None
    model: Path | None = None
    updates: int | None = None
    count: int | None = None
    overrides: tuple[str, ...] = ()
    gpu: bool = False
    inline: bool = False  # no training goes through Ray
    python: Callable[..., Timed] = new_python

    def mmtlab(self, *arguments: object, workspace: str = "workspace") -> Timed:
        return self.python("-m", "mmtlab", *arguments, "--workspace", self.folder / workspace, "--json")

    def run(self, *arguments: object, workspace: str = "workspace", inline: bool = False) -> Timed:
        engine = ["--inline"] if inline or self.inline else []
        return self.mmtlab("run", *arguments, *engine, workspace=workspace)

    def job(self, *overrides: str, recipe: str = "en_de") -> list[str]:
        """A shipped recipe on Multi30k with one seed: its file, then its overrides."""
        self.require_multi30k()
        file = ROOT / f"jobs/multi30k/{recipe}.yaml"
        return [str(file), "seed=1", f"data.root={self.multi30k}", *overrides, *self.overrides]

    def require_multi30k(self) -> None:
        if not (self.multi30k / "data/task1/tok").is_dir():
            raise Skipped(f"Multi30k is not in {self.multi30k}. Run `mmtlab fetch multi30k`, or give --multi30k.")

    def text(self, split: str, language: str) -> Path:
        self.require_multi30k()
        return self.multi30k / f"data/task1/tok/{split}.lc.norm.tok.{language}"

    def pairs(self, split: str) -> Pairs:
        return list(zip(read_lines(self.text(split, "en")), read_lines(self.text(split, "de")), strict=True))


def training_of(run: RunSummary) -> TrainingLog:
    return TrainingLog.model_validate_json(Path(run.dir, "training.json").read_bytes())


def tokens_per_second(run: RunSummary) -> float:
    """Target tokens over the time in the training loop, which includes validation and checkpoints."""
    training = training_of(run)
    return training.target_tokens / training.seconds
