"""Means over seeds, significance, differing settings, and one plain verdict for each method."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from mmtlab.errors import InputError
from mmtlab.evaluation.metrics import Scorer
from mmtlab.job.syntax import read_yaml
from mmtlab.reports import significance
from mmtlab.reports.systems import System

CONTROLS = {"text_only": "its text-only control", "permuted": "its permuted control"}
PROBES = {"shuffled": "shuffled images", "shuffled_both": "both images shuffled"}


class Contrast(NamedTuple):
    system: System
    kind: str  # a control, a probe, or "baseline"
    other: System  # for a probe, the system itself


def compare(systems: Sequence[System]) -> dict[str, Any]:
    splits = _shared_splits(systems)
    judged = tuple(split for split in splits if split != "valid") or tuple(splits)
    bleu, by_name = Scorer(**systems[0].results["scorer"]).bleu, {system.name: system for system in systems}

    @cache
    def statistics(name: str, probe: str | None, split: str) -> np.ndarray:
        """(seeds, permutations, rows, 10)"""
        seeds = [output.splits[split] for output in by_name[name].outputs]
        texts = [rows["probes"][probe] if probe else [rows["hypotheses"]] for rows in seeds]
        count, references = min(map(len, texts)), seeds[0]["references"]
        return np.array(
            [[significance.sentence_statistics(bleu, t, references) for t in some[:count]] for some in texts]
        )

    def scores(system: System, probe: str | None, over: tuple[str, ...]) -> np.ndarray:
        return significance.resampled(np.concatenate([statistics(system.name, probe, s) for s in over], 2)).mean(1)

    def tests(families: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        found = []
        for over in families:
            for system, kind, other in _contrasts(systems):
                probe = kind if kind in PROBES else None
                result = significance.difference(scores(system, None, over), scores(other, probe, over), bool(probe))
                against = PROBES[kind] if probe else other.name
                found.append(
                    {
                        "system": system.name,
                        "kind": kind,
                        "against": against,
                        "split": " + ".join(over),
                        **result._asdict(),
                    }
                )
        corrected = significance.holm([test["p"] for test in found]) if found else []
        return [t | {"p_holm": p, "significant": p < significance.LEVEL} for t, p in zip(found, corrected, strict=True)]

    pooled = tests([judged])
    controls = {contrast.other.name for contrast in _contrasts(systems) if contrast.kind == "permuted"}
    return {
        "splits": splits,
        "judged_on": list(judged),
        "signature": systems[0].results["scores"][splits[0]]["signature"],
        "systems": [_summary(system, splits) for system in systems],
        "tests": pooled + (tests([(split,) for split in judged]) if len(judged) > 1 else []),
        "differences": _differences(systems),
        "notes": list(dict.fromkeys(note for system in systems for note in system.results.get("notes", []))),
        "verdicts": {
            system.name: _verdict([test for test in pooled if test["system"] == system.name])
            for system in systems
            if system.results.get("controls") and system.name not in controls
        },
    }


def _shared_splits(systems: Sequence[System]) -> list[str]:
    """The splits that all have. Each must have the same rows and be scored the same way."""
    outputs = [(system.name, output) for system in systems for output in system.outputs]
    name, first = outputs[0]
    splits = [split for split in first.splits if all(split in output.splits for _, output in outputs)]
    if not splits:
        raise InputError("These runs have no split in common, so they cannot be compared.")
    for other, output in outputs:
        for split in splits:
            ours, theirs = first.splits[split]["references"], output.splits[split]["references"]
            a, b = (each.results["scores"][split]["signatures"] for each in (first, output))
            if unlike := [metric for metric in a if a[metric] != b.get(metric, a[metric])]:
                raise InputError(f"{name} and {other} have different signatures: {a[unlike[0]]} and {b[unlike[0]]}.")
            if [line.split() for line in ours] != [line.split() for line in theirs]:
                raise InputError(
                    f"{name} and {other} were scored on different rows of '{split}' ({len(ours)} and {len(theirs)} "
                    "references). Evaluate both on the same data, or choose another set with --split."
                )
    return splits


def _contrasts(systems: Sequence[System]) -> Iterator[Contrast]:
    """A multimodal method meets its controls and its shuffles; whatever has no control meets the baseline."""

    def key(system: System, settings_id: str) -> tuple[str, str]:
        return settings_id, str(system.results.get("search"))

    by_id = {key(system, system.results["settings_id"]): system for system in systems}
    matched = {
        system.name: {
            k: by_id[key(system, i)] for k, i in system.results.get("controls", {}).items() if key(system, i) in by_id
        }
        for system in systems
    }
    controls = {control.name for found in matched.values() for control in found.values()}
    baseline = next((system for system in systems if not system.results.get("controls")), systems[0])
    for system in systems:
        if system.name in controls:
            continue
        yield from (Contrast(system, kind, control) for kind, control in matched[system.name].items())
        if "text_only" not in matched[system.name] and system is not baseline:
            yield Contrast(system, "baseline", baseline)
        for probe in PROBES:
            if all(probe in rows["probes"] for output in system.outputs for rows in output.splits.values()):
                yield Contrast(system, probe, system)


def _verdict(tests: list[dict[str, Any]]) -> dict[str, str]:
    def listed(some: list[dict[str, Any]]) -> str:
        return " and ".join(
            f"{t['delta']:+.1f} BLEU against {CONTROLS.get(t['kind'], t['against'])} (p = {t['p_holm']:.2g})"
            for t in some
        )

    controls, shuffles = ([test for test in tests if test["kind"] in kinds] for kinds in (CONTROLS, PROBES))
    looks = any(test["significant"] and test["delta"] > 0 for test in shuffles)
    looking = f"The model {'looks' if looks else 'is not shown to look'} at the image: {listed(shuffles)}."
    if not controls:
        label, baseline = "no control", [test for test in tests if test["kind"] == "baseline"]
        sentence = "No matched control was trained (see `controls`), so it is open whether the image helps"
        sentence += f"; unmatched, it scores {listed(baseline)}." if baseline else "."
    elif all(test["significant"] and test["delta"] > 0 for test in controls):
        label, sentence = "helps", f"The image helps: {listed(controls)}."
    elif any(test["significant"] and test["delta"] < 0 for test in controls):
        label, sentence = "hurts", f"The image hurts: {listed(controls)}."
    else:
        label, sentence = "not significant", f"The image's effect is not significant: {listed(controls)}."
    assumed = f" With one seed, a spread of {significance.ASSUMED_SEED_SPREAD:g} BLEU between seeds is assumed."
    return {"label": label, "sentence": sentence, "detail": looking + assumed * any(t["assumed_spread"] for t in tests)}


def _summary(system: System, splits: list[str]) -> dict[str, Any]:
    def over_seeds(seeds: list[dict[str, Any]]) -> dict[str, Any]:
        metrics = [name for name, value in seeds[0].items() if isinstance(value, float)]
        values = {name: [seed[name] for seed in seeds] for name in metrics if all(name in seed for seed in seeds)}
        return {name: {"mean": fmean(v), "std": stdev(v) if len(v) > 1 else None} for name, v in values.items()}

    results = [output.results for output in system.outputs]
    probes = {split: [each.get("probes", {}).get(split, {}) for each in results] for split in splits}
    table = read_yaml(Path(__file__).with_name("published.yaml"))
    published = dict(table.get(results[0].get("protocol") or "", {}).get(results[0]["method"], {}))
    return {
        "name": system.name,
        "seeds": [each["seed"] for each in results],
        "parameters": results[0].get("training", {}).get("parameters"),
        "scores": {split: over_seeds([each["scores"][split] for each in results]) for split in splits},
        "probes": {
            split: {
                name: over_seeds([seed[name] for seed in seeds]) for name in seeds[0] if all(name in s for s in seeds)
            }
            for split, seeds in probes.items()
        },
        "published": {split: float(published[split]) for split in splits if split in published},
    }


def _differences(systems: Sequence[System]) -> dict[str, dict[str, Any]]:
    """Each setting that differs, with its value in each system that has it."""
    settings = {system.name: system.settings for system in systems}
    keys = dict.fromkeys(key for values in settings.values() for key in values)
    table = {key: {name: values[key] for name, values in settings.items() if key in values} for key in keys}
    return {key: values for key, values in table.items() if len(set(map(str, values.values()))) > 1}
