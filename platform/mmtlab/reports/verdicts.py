"""Does the image help? One verdict for each multimodal method, and the tests behind it.

"Helps" needs every control beaten and a model that looks. Since all must hold at once, the weakest decides,
and they need no correction among themselves. The methods are corrected for their number.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmtlab.reports import significance
from mmtlab.reports.comparison import Family, Label, Test
from mmtlab.reports.evidence import Evidence, Rows, all_rows, corrected, count, with_p
from mmtlab.reports.labels import SHUFFLES
from mmtlab.reports.systems import System


@dataclass(frozen=True)
class Case:
    """All that one method's verdict rests on."""

    system: System
    controls: Mapping[str, System]  # by kind
    rows: Rows  # the unseen ones, or all where those are unknown or too few
    total: int
    unseen: int | None  # None where the evaluation did not record it
    learnt_nothing: bool
    tests: Sequence[Test] = ()

    @property
    def gains(self) -> list[Test]:
        return [test for test in self.tests if test.kind in self.controls]

    @property
    def shuffles(self) -> list[Test]:
        return [test for test in self.tests if test.kind in SHUFFLES]

    @property
    def looks(self) -> bool:
        return any(test.significant for test in self.shuffles)

    @property
    def decoded_otherwise(self) -> list[str]:
        return [kind for kind, control in self.controls.items() if control.first.search != self.system.first.search]

    @property
    def with_one_seed(self) -> list[System]:
        return [system for system in (self.system, *self.controls.values()) if len(system.outputs) < 2]

    @property
    def obstacle(self) -> Label | None:
        """What rules out a verdict, whatever the tests say."""
        if self.learnt_nothing:
            return "learnt nothing"
        if not self.controls:
            return "no control"
        if self.unseen is None or self.decoded_otherwise:
            return "evaluate again"
        if self.unseen < significance.FEWEST_ROWS:
            return "no unseen rows"
        return "one seed" if self.with_one_seed else None

    @property
    def label(self) -> Label:
        if self.obstacle:
            return self.obstacle
        if all(test.significant for test in self.gains):
            loses_when_shuffled = any(test.significant and test.delta > 0 for test in self.shuffles)
            if loses_when_shuffled and all(test.delta > 0 for test in self.gains):
                return "helps"
            if self.looks and all(test.delta < 0 for test in self.gains):
                return "hurts"
        return "not significant"

    @property
    def weakest_p(self) -> float:
        looking = min((test.p_holm for test in self.shuffles), default=1)
        return max(looking, *(test.p_holm for test in self.gains))


def cases_of(
    controls: Mapping[System, Mapping[str, System]],
    splits: Sequence[str],
    evidence: Evidence,
    learnt_nothing: Collection[System],
) -> list[Case]:
    """A case for each of the methods that `controls` has."""
    cases = [_case(system, own, splits, evidence, system in learnt_nothing) for system, own in controls.items()]
    p_values = {case.system: case.weakest_p for case in cases if not case.obstacle}
    factors = dict(zip(p_values, significance.holm_factors(list(p_values.values())), strict=True))
    return [
        replace(case, tests=[with_p(test, test.p_holm * factors.get(case.system, 1)) for test in case.tests])
        for case in cases
    ]


def tests_by_set(cases: Sequence[Case], evidence: Evidence) -> list[Test]:
    """The same questions on each test set alone. They decide nothing."""
    tests = []
    for case in cases:
        for split, positions in case.rows.items():
            if len(case.rows) > 1 and len(positions):
                tests += _tests(case, {split: positions}, evidence, "verdict by set")
    return corrected(tests)


def _case(
    system: System, controls: Mapping[str, System], splits: Sequence[str], evidence: Evidence, learnt_nothing: bool
) -> Case:
    recorded = [split for split in splits if _seen(system, split)]  # version 0.1 kept no record
    everything = all_rows(system, recorded or splits)
    unseen = {split: rows[~np.array(_seen(system, split))[rows]] for split, rows in everything.items() if recorded}
    rows = unseen if unseen and count(unseen) >= significance.FEWEST_ROWS else everything
    case = Case(system, controls, rows, count(everything), count(unseen) if unseen else None, learnt_nothing)
    case = replace(case, tests=_tests(case, rows, evidence, "verdict"))
    # Either shuffle may show that the model looks, so those two are corrected together.
    return replace(case, tests=[*case.gains, *corrected(case.shuffles)])


def _tests(case: Case, rows: Rows, evidence: Evidence, family: Family) -> list[Test]:
    system = case.system
    tests = [evidence.between(system, control, kind, rows, family) for kind, control in case.controls.items()]
    for probe in SHUFFLES:
        if all(probe in output.splits[split].rows.probes for output in system.outputs for split in rows):
            tests.append(evidence.shuffled(system, probe, rows, family))
    return tests


def _seen(system: System, split: str) -> Sequence[bool] | None:
    """Seeds and controls share their training rows, so any seed's record serves."""
    return next(filter(None, (output.splits[split].rows.seen for output in system.outputs)), None)
