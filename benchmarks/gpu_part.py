"""One part of the GPU check, in a process of its own, since a CUDA error spoils a process and a part may hang."""

import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bench import Bench, Figures, Skipped, end_tree
from gpu_report import Bound, Outcome
from mmtlab.files import write_text

LOG_CHARACTERS = 6000


@dataclass(frozen=True)
class Part:
    measure: Callable[[Bench], Figures]
    budget: float  # seconds
    updates: int | None = None
    count: int | None = None
    overrides: tuple[str, ...] = ()
    checks: tuple[Bound, ...] = ()
    targets: tuple[Bound, ...] = ()

    @property
    def name(self) -> str:
        return self.measure.__name__

    def outcome(self, bench: Bench) -> Outcome:
        """Measure in this process, at the part's own size unless the bench has one."""
        updates = bench.updates or self.updates
        count = bench.count or self.count
        overrides = ("tracking.enabled=false", *self.overrides, *bench.overrides)
        try:
            figures = self.measure(replace(bench, updates=updates, count=count, overrides=overrides, inline=True))
        except Skipped as reason:
            return Outcome(status="skipped", reason=str(reason))
        except Exception as error:
            traceback.print_exception(error)
            return Outcome(status="failed", reason=f"{type(error).__name__}: {error}".splitlines()[0])
        checks = [verdict for bound in self.checks for verdict in bound.verdicts(figures)]
        missed = ", ".join(verdict.figure for verdict in checks if not verdict.met)
        sizes = [f"--{option} {value}" for option, value in (("updates", updates), ("count", count)) if value]
        return Outcome(
            status="failed" if missed else "passed",
            reason=f"Out of bounds: {missed}." if missed else "",
            size=" ".join([*sizes, *self.overrides, *bench.overrides]),
            figures=figures,
            checks=checks,
            targets=[verdict for bound in self.targets for verdict in bound.verdicts(figures)],
        )


def outcome_within(part: Part, bench: Bench, seconds: float) -> Outcome | None:
    """None if the time ran out, and the part was ended."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])  # once for all parts; neither touches the GPU
    result = bench.folder / f"{part.name}.json"
    start = time.monotonic()
    process = context.Process(target=_work, args=(part, bench, result))
    process.start()
    try:
        process.join(seconds - (time.monotonic() - start))
        ended = not process.is_alive()
    finally:
        if process.is_alive() and process.pid:
            end_tree(process.pid)  # what it started would keep its share of the GPU
            process.join()
    if result.exists():
        return Outcome.model_validate_json(result.read_bytes())
    return Outcome(status="failed", reason=f"Its process died with status {process.exitcode}.") if ended else None


def log_of(part: Part, bench: Bench) -> str:
    file = _log_file(part, bench)
    return file.read_text(encoding="utf-8", errors="replace")[-LOG_CHARACTERS:].strip() if file.exists() else ""


def _log_file(part: Part, bench: Bench) -> Path:
    return bench.folder / f"{part.name}.log"


def _work(part: Part, bench: Bench, result: Path) -> None:
    with _log_file(part, bench).open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    write_text(result, part.outcome(bench).model_dump_json())
