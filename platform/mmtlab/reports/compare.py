"""Means over seeds, significance, differing settings, and one plain verdict for each method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from mmtlab.errors import InputError, did_you_mean
from mmtlab.evaluation.metrics import FROM_STATISTICS
from mmtlab.job.syntax import flattened, read_yaml
from mmtlab.reports import labels
from mmtlab.reports.comparison import Comparison, Family, Summary, Test
from mmtlab.reports.evidence import WORDS, Evidence, all_rows, corrected
from mmtlab.reports.outputs import Output, scored
from mmtlab.reports.systems import System, controls_of, grouped, named
from mmtlab.reports.verdicts import cases_of, tests_by_set
from mmtlab.reports.wording import verdict_of
from mmtlab.runs.results import Mean

Controls = Mapping[System, Mapping[str, System]]


@dataclass(frozen=True)
class Choices:
    baseline: str | None = None
    metric: str = "bleu"  # the one that is tested
    metrics: Sequence[str] = ()  # to show; by default, all that the runs have
    shown_as: Mapping[str, str] = field(default_factory=dict)  # new names for systems

    def __post_init__(self) -> None:
        for name in self.metrics:
            if name not in labels.METRICS:
                raise InputError(f"Unknown metric '{name}'. {did_you_mean(name, labels.METRICS)}")
        if self.metric not in (testable := [*FROM_STATISTICS, WORDS]):
            raise InputError(f"Differences in '{self.metric}' cannot be tested. Choose from: {', '.join(testable)}.")


def systems_of(outputs: Sequence[Output], choices: Choices) -> list[System]:
    """Files get the metrics that the first run has."""
    stored = [list(split.scores) for output in outputs if output.results for split in output.splits.values()]
    for_files = choices.metrics or (stored[0] if stored else ["chrf"])
    wanted = [[*(choices.metrics if output.results else for_files), choices.metric] for output in outputs]
    return grouped(list(map(scored, outputs, wanted)), choices.shown_as)


def compare(systems: Sequence[System], choices: Choices, notes: Sequence[str] = ()) -> Comparison:
    splits = _shared_splits(systems)
    if choices.metric == WORDS:
        splits = _asking_for_words(systems, splits)
    judged = [split for split in splits if split != "valid"] or splits
    controls = {system: controls_of(system, systems) for system in systems}
    baseline = named(systems, choices.baseline) if choices.baseline else _first_text_only(systems)
    evidence = Evidence(systems[0].first.scorer, choices.metric)
    unlearnt = [system for system in systems if system.first.results and evidence.learnt_nothing(system, splits)]
    permuted = [own["permuted"] for own in controls.values() if "permuted" in own]
    methods = {system: own for system, own in controls.items() if system.first.controls and system not in permuted}
    cases = cases_of(methods, judged, evidence, unlearnt)
    between = _between_systems(_rivals(controls, baseline), baseline, judged, evidence)
    to_baseline = [test for test in between if test.family == "baseline"]

    summaries = [_summary(system, splits, evidence) for system in systems]
    found = [metric for summary in summaries for scores in summary.scores.values() for metric in scores]
    signatures = systems[0].first.splits[judged[0]].signatures
    notes = [
        *notes,
        *_unshared_splits(systems, splits),
        *(note for system in systems if system.first.results for note in system.first.results.notes),
        *(f"{system.name} learnt nothing." for system in unlearnt if system not in methods),
    ]
    return Comparison(
        splits=splits,
        judged_on=judged,
        metrics=list(dict.fromkeys([*choices.metrics, choices.metric] if choices.metrics else found)),
        metric=choices.metric,
        baseline=baseline.name,
        signature=signatures["bleu"],
        signatures=dict(signatures),
        systems=summaries,
        tests=[*(test for case in cases for test in case.tests), *between, *tests_by_set(cases, evidence)],
        differences=_differences(systems),
        notes=list(dict.fromkeys(notes)),
        verdicts={
            case.system.name: verdict_of(case, choices.metric, [t for t in to_baseline if t.system == case.system.name])
            for case in cases
        },
    )


def _asking_for_words(systems: Sequence[System], splits: Sequence[str]) -> list[str]:
    """The splits in which every system was asked for the same words."""

    def asks(split: str) -> bool:
        first, *others = (output.splits[split].rows.expected_words for system in systems for output in system.outputs)
        return bool(first) and all(words == first for words in others)

    if not (asking := list(filter(asks, splits))):
        raise InputError(
            "Word accuracy can be tested only between runs that were evaluated on the same masked words, or the same "
            "evaluate.words. If these were, run their job again to record the words."
        )
    return asking


def _shared_splits(systems: Sequence[System]) -> list[str]:
    """The splits that all have. Each must have the same rows and be scored the same way."""
    outputs = [(system.name, output) for system in systems for output in system.outputs]
    name, first = outputs[0]
    splits = [split for split in first.splits if all(split in output.splits for _, output in outputs)]
    if not splits:
        raise InputError("These runs have no split in common, so they cannot be compared.")
    for other, output in outputs:
        for split in splits:
            ours, theirs = first.splits[split], output.splits[split]
            for metric, signature in ours.signatures.items():
                if theirs.signatures.get(metric, signature) != signature:
                    raise InputError(
                        f"{name} and {other} have different signatures: {signature} and {theirs.signatures[metric]}. "
                        "Name runs that were scored alike."
                    )
            if _words(ours.rows.all_references) != _words(theirs.rows.all_references):
                raise InputError(
                    f"{name} and {other} were scored on different rows of '{split}' ({len(ours.rows.ids)} and "
                    f"{len(theirs.rows.ids)} references). Evaluate both on the same data, name fewer runs, "
                    "or choose another set with --split."
                )
    return splits


def _words(references: Sequence[tuple[str, ...]]) -> list[list[list[str]]]:
    return [[line.split() for line in row if line.strip()] for row in references]


def _unshared_splits(systems: Sequence[System], shared: Sequence[str]) -> list[str]:
    notes = []
    for split in dict.fromkeys(split for system in systems for output in system.outputs for split in output.splits):
        if split not in shared:
            lacking = [system.name for system in systems if any(split not in out.splits for out in system.outputs)]
            notes.append(f"'{split}' is left out, since not every run was evaluated on it: {', '.join(lacking)}.")
    return notes


def _first_text_only(systems: Sequence[System]) -> System:
    return next((system for system in systems if not system.multimodal), systems[0])


def _rivals(controls: Controls, baseline: System) -> list[System]:
    """All but the baseline and mere controls. A method such as `transformer` stays, though it serves as one."""
    mere_controls = [
        control
        for own in controls.values()
        for kind, control in own.items()
        if kind == "permuted" or control.first.name.endswith(f".{kind}")
    ]
    return [system for system in controls if system is not baseline and system not in mere_controls]


def _between_systems(rivals: Sequence[System], baseline: System, splits: list[str], evidence: Evidence) -> list[Test]:
    """Each against the baseline and against each other, on all rows, as published scores are."""

    def to_baseline(over: list[str], family: Family) -> list[Test]:
        return [evidence.between(rival, baseline, "baseline", all_rows(baseline, over), family) for rival in rivals]

    rows = all_rows(baseline, splits)
    pairs = [evidence.between(later, earlier, "method", rows, "methods") for earlier, later in combinations(rivals, 2)]
    tests = corrected(to_baseline(splits, "baseline")) + corrected(pairs)
    if len(splits) > 1:
        tests += corrected([test for split in splits for test in to_baseline([split], "baseline by set")])
    return tests


def _summary(system: System, splits: list[str], evidence: Evidence) -> Summary:
    first = system.first
    scores, probes = {}, {}
    for split in splits:
        seeds = [output.splits[split] for output in system.outputs]
        scores[split] = _means([seed.scores for seed in seeds])
        shared = [probe for probe in seeds[0].probes if all(probe in seed.probes for seed in seeds)]
        probes[split] = {probe: _means([seed.probes[probe] for seed in seeds]) for probe in shared}
    published = read_yaml(Path(__file__).with_name("published.yaml")).get(first.protocol or "", {}).get(first.name, {})
    return Summary(
        name=system.name,
        seeds=system.seeds,
        parameters=first.results.training.parameters if first.results else None,
        scores=scores,
        intervals={split: evidence.interval(system, split) for split in splits},
        probes=probes,
        published={split: float(published[split]) for split in splits if split in published},
    )


def _means(seeds: Sequence[Mapping[str, float]]) -> dict[str, Mean]:
    shared = [metric for metric in seeds[0] if all(metric in seed for seed in seeds)]
    return {metric: Mean.of([seed[metric] for seed in seeds]) for metric in shared}


def _differences(systems: Sequence[System]) -> dict[str, dict[str, Any]]:
    """Each setting that differs, with its value in each system that has it."""
    settings = {system.name: flattened(system.first.results.settings) for system in systems if system.first.results}
    keys = dict.fromkeys(key for values in settings.values() for key in values)
    table = {key: {name: values[key] for name, values in settings.items() if key in values} for key in keys}
    return {key: values for key, values in table.items() if len(set(map(str, values.values()))) > 1}
