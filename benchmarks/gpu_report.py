"""The GPU check's report: what each part measured, and how that stands to its checks and targets."""

import math
from fnmatch import fnmatch
from pathlib import Path
from textwrap import indent
from typing import Literal, NamedTuple

from pydantic import BaseModel, computed_field

from bench import Figures
from mmtlab.files import write_text

Status = Literal["passed", "failed", "skipped", "not run"]


class Verdict(BaseModel):
    figure: str
    wanted: str
    met: bool


class Bound(NamedTuple):
    """What each figure that matches the pattern should be."""

    pattern: str
    least: float = -math.inf
    most: float = math.inf

    def verdicts(self, figures: Figures) -> list[Verdict]:
        """NaN meets no bound, and nor does a figure that is absent."""
        matching = {name: value for name, value in figures.items() if fnmatch(name, self.pattern)}
        wanted = f"at least {self.least:g}" if self.most == math.inf else f"at most {self.most:g}"
        return [
            Verdict(figure=name, wanted=wanted, met=self.least <= value <= self.most)
            for name, value in (matching or {self.pattern: math.nan}).items()
        ]


class Outcome(BaseModel):
    status: Status = "not run"
    reason: str = ""
    size: str = ""  # how it was shortened
    seconds: float = 0
    figures: dict[str, float | None] = {}  # NaN is written as null
    checks: list[Verdict] = []  # one that is not met fails the part
    targets: list[Verdict] = []  # these only inform
    log: str = ""  # the end of what a failed part printed

    def text(self, name: str) -> str:
        notes = dict.fromkeys(self.figures, "")
        for kind, verdicts in (("check", self.checks), ("target", self.targets)):
            for verdict in verdicts:
                word = "met" if verdict.met else "missed"
                notes[verdict.figure] = notes.get(verdict.figure, "") + f"  {kind} {verdict.wanted}: {word}"
        lines = [f"{name}: {self.status}, {self.seconds:.0f} s. {self.reason or self.size}".rstrip()]
        for figure, note in notes.items():
            value = self.figures.get(figure)
            shown = "none" if value is None or math.isnan(value) else f"{value:,.6g}"
            lines.append(f"  {figure:36}{shown:>12}{note}")
        if self.log:
            lines.append(indent(self.log, "  | "))
        return "\n".join(lines)


class Report(BaseModel):
    device: str
    versions: dict[str, str]
    parts: dict[str, Outcome]

    @computed_field
    @property
    def passed(self) -> bool:
        """Every part has had its turn, none failed, and not all were skipped."""
        statuses = {outcome.status for outcome in self.parts.values()}
        return statuses - {"skipped"} == {"passed"}

    @property
    def conclusion(self) -> str:
        statuses = [outcome.status for outcome in self.parts.values()]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
        return f"{'Passed' if self.passed else 'Not passed'} on {self.device}: {counts}."

    def write(self, file: Path) -> None:
        """As JSON, and beside it as text."""
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        sections = [f"{self.conclusion}\n{versions}", *(outcome.text(name) for name, outcome in self.parts.items())]
        write_text(file, self.model_dump_json(indent=2) + "\n")
        write_text(file.with_suffix(".txt"), "\n\n".join(sections) + "\n")
