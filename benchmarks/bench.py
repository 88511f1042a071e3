"""What all benchmarks share: their options, and timed calls of the `mmtlab` command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]


class Timed(NamedTuple):
    seconds: float
    stdout: str
    peak_gb: float

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


def timed(*command: object) -> Timed:
    with tempfile.TemporaryFile("w+") as out:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(list(map(str, command)), stdout=out).pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise RuntimeError(f"failed: {command}")
        out.seek(0)
        return Timed(seconds, out.read(), usage.ru_maxrss / 1e6)


@dataclass
class Bench:
    multi30k: Path
    images: Path | None
    fairseq: Path | None
    folder: Path
    updates: int | None
    count: int | None
    overrides: list[str]
    gpu: bool

    def mmtlab(self, *arguments: object, workspace: str = "workspace") -> Timed:
        return timed(sys.executable, "-m", "mmtlab", *arguments, "--workspace", self.folder / workspace, "--json")

    @property
    def en_de(self) -> list[object]:
        """The standard recipe on Multi30k, with one seed."""
        return [ROOT / "jobs/multi30k/en_de.yaml", "seed=1", f"data.root={self.multi30k}", *self.overrides]

    def text(self, split: str, language: str) -> Path:
        return self.multi30k / f"data/task1/tok/{split}.lc.norm.tok.{language}"


def training_of(run: dict[str, Any]) -> dict[str, Any]:
    return json.loads(Path(run["dir"], "training.json").read_text())
