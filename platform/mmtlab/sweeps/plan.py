"""The runs that the points of a search space stand for."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from mmtlab.errors import InputError
from mmtlab.files import fingerprint
from mmtlab.job.load import JobSource, load_jobs
from mmtlab.job.space import Range, Space, load_space
from mmtlab.runs.plan import Planner
from mmtlab.runs.run import Run
from mmtlab.workspace import Workspace

INPUT_KEYS = (
    "data.",
    "vision.",
    "imagine.",
    "subwords.",
    "gate.kind",
    "gate.encoder",
    "gate.pooled",
    "fusion.module",
    "pretrained.",
    "train.init_from",
)
VALID_ONLY = ["data.only_tests=[]", "evaluate.probes=[]", "evaluate.shuffles=1", "evaluate.metrics=[bleu]"]


class SweepPlan:
    def __init__(self, job_file: Path, space_file: Path, overrides: Sequence[str], workspace: Workspace) -> None:
        self.source = JobSource.read(job_file)
        self.overrides = list(overrides)
        self.workspace = workspace
        self.planner = Planner(workspace)
        self.space: Space = load_space(space_file)
        jobs = load_jobs(self.source, overrides)
        if len(jobs) > 1:
            raise InputError(
                f"A sweep tunes one method with one seed. Choose them: method={jobs[-1].method} seed={jobs[0].seed}"
            )
        self.job = jobs[0]
        for_all = [override for override in overrides if not override.startswith(("method=", "variants"))]
        self.siblings = load_jobs(self.source, for_all)
        base = self.run([])
        choice = self.job.sweep.model_dump(include={"search", "metric", "prune"})
        name = fingerprint(base.settings_id, base.ranking_id, self.job.seed, repr(self.space), choice, length=10)
        self.folder = workspace.root / "sweeps" / f"{self.job.method}-{space_file.stem}-{name}"

    def run(self, values: Sequence[str], tests: bool = False) -> Run:
        """The run for these `key=value`s. Only the winner is planned with the test sets."""
        overrides = [*self.overrides, *values, "controls=[]", *([] if tests else VALID_ONLY)]
        return self.planner.plan(load_jobs(self.source, overrides), self.siblings)[0]

    def corners(self) -> list[Run]:
        """Runs at the edges of the space. Planning them refuses a bad key or range, and they need every input."""
        edges = {key: [f"{key}={value}" for value in _edges(values)] for key, values in self.space.items()}
        first = [choices[0] for choices in edges.values()]
        last = [choices[-1] for choices in edges.values()]
        runs = []
        for key, choices in edges.items():
            if isinstance(span := self.space[key], Range):
                self._require_range(key, span, first)
            near, far = ([self.run([*others, choice]) for choice in choices] for others in (first, last))
            if len(choices) > 1 and _all_alike(near) and _all_alike(far):
                raise InputError(f"{key} has no effect on the method '{self.job.method}' with these settings.")
            runs += near
        inputs = [choices for key, choices in edges.items() if key.startswith(INPUT_KEYS)]
        return runs + [self.run([*first, *point], tests=True) for point in product(*inputs)]

    def _require_range(self, key: str, span: Range, others: list[str]) -> None:
        if key.startswith(INPUT_KEYS):
            raise InputError(f"{key} changes the inputs, which are made before the trials. List its choices.")
        # A whole-number key refuses a value like this one, unless its range says `integer: true`.
        inside = round(span.low) if span.integer else span.low + (span.high - span.low) / math.pi
        self.run([*others, f"{key}={inside}"])


def _edges(values: Range | list[str]) -> Sequence[object]:
    return [values.rounded(values.low), values.rounded(values.high)] if isinstance(values, Range) else values


def _all_alike(runs: Sequence[Run]) -> bool:
    return len({(run.settings_id, run.job.seed, run.evaluation_id) for run in runs}) == 1
