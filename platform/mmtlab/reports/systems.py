"""The things that `compare` compares: runs, grouped over their seeds, and other systems' output files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmtlab.corpus.text import in_step, read_lines
from mmtlab.errors import InputError, did_you_mean
from mmtlab.evaluation.metrics import Scorer
from mmtlab.files import read_json
from mmtlab.job.syntax import flattened


@dataclass
class Output:
    """One trained model's, or one file's, translations."""

    results: dict[str, Any]  # as results.json has them
    splits: dict[str, dict[str, Any]]  # as each SPLIT.json has them
    folder: Path | None = None


@dataclass
class System:
    name: str
    outputs: list[Output] = field(default_factory=list)  # one a seed

    @property
    def results(self) -> dict[str, Any]:
        return self.outputs[0].results

    @property
    def settings(self) -> dict[str, Any]:
        return flattened(self.results.get("settings", {}))


def read_run(folder: Path, evaluation: str | None = None) -> Output:
    """A run's latest evaluation, or a particular one."""
    if not (folder / "results.json").is_file():
        raise InputError(f"{folder} is not an evaluated run: it has no results.json.")
    kept = folder / "evaluations" / (evaluation or read_json(folder / "results.json")["evaluation"])
    results = read_json(kept / "results.json")
    return Output(results, {split: read_json(kept / f"{split}.json") for split in results["scores"]}, folder)


def read_outputs(
    paths: Sequence[str], split: str | None, reference: Path | None, scorer: Scorer | None
) -> list[Output]:
    """Run folders and files, in order. A file is `PATH` or `NAME=PATH`; files of one name are its seeds."""
    runs = {path: read_run(Path(path)) for path in paths if Path(path).is_dir()}
    for path, run in runs.items():
        if split and split not in run.splits:
            raise InputError(f"{path} has no split '{split}'. {did_you_mean(split, run.splits)}")
        run.splits = {split: run.splits[split]} if split else run.splits
    if len(runs) == len(set(paths)):
        return list(runs.values())

    references = in_step({reference: read_lines(reference)})[reference] if reference else None
    metrics, sources = ["chrf"], None
    if runs:
        first = next(iter(runs.values()))
        tests = [name for name in first.splits if name != "valid"] or list(first.splits)
        if len(tests) > 1:
            raise InputError(f"Say with --split which set the files translate: {', '.join(tests)}.")
        split, sources = tests[0], first.splits[tests[0]]["sources"]
        references, scorer = (
            references or first.splits[split]["references"],
            scorer or Scorer(**first.results["scorer"]),
        )
        metrics = list(first.results["scores"][split]["signatures"])
        scorer.require(metrics)
        for run in runs.values():
            run.splits = {name: rows for name, rows in run.splits.items() if name == split}
    if references is None or scorer is None:
        raise InputError("Without a run folder among them, files need --ref and --lang.")

    def file_output(argument: str, seed: int) -> Output:
        name, _, path = ("", "", argument) if Path(argument).exists() else argument.rpartition("=")
        hypotheses = in_step({path: read_lines(Path(path)), "the reference": references})[path]
        hypotheses += [""] * (len(references) - len(hypotheses))
        scores = {split or "test": scorer(hypotheses, references, metrics, sources)}
        results = {
            "method": name or path,
            "seed": seed,
            "settings_id": name or path,
            "scorer": vars(scorer),
            "scores": scores,
        }
        return Output(results, {split or "test": {"references": references, "hypotheses": hypotheses, "probes": {}}})

    return [runs.get(path) or file_output(path, seed) for seed, path in enumerate(dict.fromkeys(paths), 1)]


def grouped(outputs: Sequence[Output]) -> list[System]:
    """Outputs that differ in their seed alone are one system. The same model twice counts once."""
    groups: dict[tuple[str, str], dict[int, Output]] = defaultdict(dict)
    for output in outputs:
        results = output.results
        groups[results["settings_id"], str(results.get("search"))].setdefault(results["seed"], output)
    systems = [System(next(iter(seeds.values())).results["method"], list(seeds.values())) for seeds in groups.values()]
    total, seen = Counter(system.name for system in systems), Counter[str]()
    for system in systems:
        seen[system.name] += 1
        system.name += f" ({seen[system.name]})" if total[system.name] > 1 else ""
    return systems
