"""Results as the terminal shows them."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmtlab.commands.check import Checked
    from mmtlab.commands.clean import Cleaning
    from mmtlab.commands.listing import Listing, RunGroup
    from mmtlab.commands.run import JobResult, RunSummary
    from mmtlab.commands.sweep import SweepResult

Row = Mapping[str, object]
LABELS = {"bleu": "BLEU", "word_accuracy": "words %", "contrastive_accuracy": "contrastive %"}
MOST_SETTINGS = 4  # shown for one run


def table(title: str, rows: Sequence[Row]) -> str:
    from mmtlab.terminal import text_table

    header = list(dict.fromkeys(key for row in rows for key in row))
    return text_table(title, header, [[str(row.get(key, "")) for key in header] for row in rows]) if rows else ""


def lines(texts: Sequence[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def run(result: JobResult) -> str:
    if result.until != "evaluate":
        return lines([f"Stopped after {result.until}, in {result.workspace}.", *(one.model for one in result.runs)])
    by_method = defaultdict(list)
    for one in result.runs:
        by_method[one.method].append(one)
    rows = [_means(seeds, split) for seeds in by_method.values() for split in seeds[0].scores]
    several = any(len(seeds) > 1 for seeds in by_method.values())
    remarks = list(dict.fromkeys(note for one in result.runs for note in one.notes))
    if result.comparison:
        remarks += [note for note in result.comparison.notes if note not in remarks]
        remarks += [f"{name}: {verdict}" for name, verdict in result.comparison.verdicts.items()]
    remarks += ["", "Models (`mmtlab list` has them all):" if several else "Models:"]
    remarks += [f"  {seeds[0].model}" for seeds in by_method.values()]
    if result.report:
        remarks.append(f"Report: {result.report}")
    return table("Scores: mean ± standard deviation over seeds" if several else "Scores", rows) + lines(remarks)


def _means(seeds: Sequence[RunSummary], split: str) -> Row:
    from mmtlab.runs.results import Mean

    row: dict[str, object] = {"method": seeds[0].method, "seeds": len(seeds), "split": split}
    for metric in seeds[0].scores[split].metrics:
        row[LABELS.get(metric, metric)] = Mean.of([one.scores[split].metrics[metric] for one in seeds])
    for metric in seeds[0].probes[split].get("shuffled", {}):
        row[f"shuffled {LABELS[metric]}"] = Mean.of([one.probes[split]["shuffled"][metric] for one in seeds])
    return row


def demo(result: JobResult) -> str:
    workspace, model = shlex.quote(result.workspace), shlex.quote(result.runs[0].model)
    return run(result) + (
        "\n'words %' is the share of ambiguous nouns that are right; text alone can get 50.\n\nNext:\n"
        "  open the report in a browser\n"
        f"  mmtlab list --workspace {workspace}\n"
        f"  mmtlab ui --workspace {workspace}\n"
        f"  echo 'There is a big red bat on the left.' | mmtlab translate {model}\n"
        f"  mmtlab run {shlex.quote(str(result.job))} 'controls=[text_only,permuted]' --workspace {workspace}\n"
    )


def check(result: Checked) -> str:
    rows = [
        {"split": split, "rows": count}
        | {f"left out: {reason}": n for reason, n in result.left_out.get(split, {}).items()}
        | {f"{what} also in train": n for what, n in result.overlap_with_train.get(split, {}).items()}
        for split, count in result.rows.items()
    ]
    disk = ", ".join(f"{what} {size(count)}" for what, count in result.disk_bytes.items())
    remarks = [
        f"Resources: {result.resources['cpus']} core(s), {result.resources['gpus']} GPU(s).",
        f"Images to draw: {result.images_to_draw:,}. Images to encode: {result.images_to_encode:,}.",
        f"Disk needed: {disk}.",
    ]
    for one in result.runs:
        remarks.append(f"{one.method}, seed {one.seed}: {one.state}")
        if one.peak_memory_bytes:
            memory = f"a step took {size(one.peak_memory_bytes)} on {one.device}"
            remarks[-1] += f" ({one.parameters:,} parameters; {memory})"
    remarks += [f"Warning: {warning}" for warning in result.warnings]
    if result.preview:
        remarks += [f"Preview: {result.preview.page}", result.preview.summary]
    return table("Data", rows) + lines(remarks)


def sweep(result: SweepResult) -> str:
    rows = [
        {
            "trial": trial.number,
            "state": trial.state,
            f"valid {result.metric}": "" if trial.score is None else f"{trial.score:.3f}",
            **trial.params,
        }
        for trial in result.trials
    ]
    scores = ", ".join(f"{split} {values.bleu:.2f}" for split, values in result.best.scores.items())
    remarks = [f"The winner's BLEU: {scores}", f"Its job file: {result.best.job}", f"Plots: {result.dir}"]
    return table("Trials, best first", rows) + lines(remarks)


def listing(result: Listing) -> str:
    if not (result.runs or result.sweeps or result.stores):
        return f"There is nothing in {result.workspace} yet.\n"
    splits = list(dict.fromkeys(split for group in result.runs for split in group.scores))
    runs = [
        {"name": group.name, "seeds": ",".join(map(str, group.seeds)), "state": group.state}
        | {f"BLEU {split}": group.scores[split]["bleu"] if split in group.scores else "" for split in splits}
        | {"size": size(group.bytes), "settings": _differences(group, result.runs)}
        for group in result.runs
    ]
    sweeps = [
        {
            "name": line.name,
            "trials": ", ".join(f"{count} {state}" for state, count in line.trials.items()),
            "best": "" if line.best is None else f"{line.metric} {line.best:.3f}",
            "size": size(line.bytes),
        }
        for line in result.sweeps
    ]
    stores = [
        {"kind": line.kind, "model": line.model, "items": f"{line.items:,}", "size": size(line.bytes)}
        | {"folder": f"{line.kind}/{PurePath(line.dir).name}"}
        for line in result.stores
    ]
    remarks = []
    for group in result.runs:
        if group.also_named:
            remarks.append(f"{group.name} is also named {', '.join(group.also_named)}.")
        errors = [one for one in group.folders if one.error]
        remarks += [f"{group.name}, seed {one.seed}: {str(one.error).splitlines()[0]}" for one in errors]
    return table("Runs", runs) + table("Sweeps", sweeps) + table("Stores", stores) + lines(remarks)


def _differences(group: RunGroup, groups: Sequence[RunGroup]) -> str:
    """First what tells it from runs of the same method, then where it departs from the commonest value."""

    def values(key: str, among: Sequence[RunGroup]) -> list[str]:
        return [str(other.settings[key]) for other in among if key in other.settings]

    namesakes = [other for other in groups if other.method == group.method]
    telling = [key for key in group.settings if len(set(values(key, namesakes))) > 1]
    for key, value in group.settings.items():
        known = values(key, groups)
        if key not in telling and str(value) != max(known, key=known.count):
            telling.append(key)
    shown = [f"{key}={group.settings[key]}" for key in telling[:MOST_SETTINGS]]
    return " ".join(shown) + (f" (+{len(telling) - len(shown)})" if len(telling) > len(shown) else "")


def proposal(result: Cleaning) -> str:
    rows = [{"what": item.what, "size": size(item.bytes), "path": item.path} for item in result.items]
    return table("This would be deleted", rows) + f"In all: {size(result.bytes)}."


def cleaning(result: Cleaning) -> str:
    if result.deleted:
        return f"Freed {size(result.bytes)}.\n"
    if result.items:
        return "Nothing was deleted.\n"
    return "There is nothing to clean. `mmtlab list` shows what --features, --trials and --images would free.\n"
