"""A comparison, as `compare --json` prints it and comparison.json keeps it."""

from typing import Any, Literal

from mmtlab.runs.results import Mean
from mmtlab.stored import Stored

Interval = tuple[float, float]  # 95%, over sentences and seeds

# P-values are corrected within a family.
Family = Literal["verdict", "verdict by set", "baseline", "baseline by set", "methods"]
Label = Literal[
    "helps",
    "hurts",
    "not significant",
    "learnt nothing",
    "no control",
    "evaluate again",
    "no unseen rows",
    "one seed",
]


class Test(Stored):
    system: str
    kind: str  # a control, a shuffle, "baseline" or "method"
    against: str
    split: str  # several are joined by " + "
    family: Family
    rows: int
    delta: float
    interval: Interval
    p: float  # two-sided
    p_holm: float
    significant: bool
    lacks: Literal["seeds", "rows"] | None = None  # why no p-value can make it significant
    assumed_spread: Literal[False] = False  # for programs that read version 0.1's output


class Verdict(Stored):
    label: Label
    sentence: str
    detail: str
    rows: int  # that its figures rest on
    left_out: int  # because training had their sentence or their image
    command: str | None = None  # it makes what a verdict still needs

    def __str__(self) -> str:
        return f"{self.sentence} {self.detail}" + (f"\n  {self.command}" if self.command else "")


class Summary(Stored):
    name: str
    seeds: list[int]
    parameters: int | None
    scores: dict[str, dict[str, Mean]]  # split -> metric
    intervals: dict[str, Interval]  # by split, of the tested metric
    probes: dict[str, dict[str, dict[str, Mean]]]  # split -> probe -> metric
    published: dict[str, float]  # BLEU, by split


class Comparison(Stored):
    splits: list[str]
    judged_on: list[str]
    metrics: list[str]  # those that the tables show
    metric: str  # the one that is tested
    baseline: str
    signature: str  # BLEU's
    signatures: dict[str, str]
    systems: list[Summary]
    tests: list[Test]
    differences: dict[str, dict[str, Any]]  # setting -> system -> value
    notes: list[str]
    verdicts: dict[str, Verdict]
    report: str | None = None  # the HTML page
