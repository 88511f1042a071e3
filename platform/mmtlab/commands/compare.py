"""`mmtlab compare`: compare finished runs, write their report and mirror it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import ValidationError

from mmtlab import progress
from mmtlab.commands.selection import Selection, Texts, job_output, select, trained_controls
from mmtlab.errors import InputError
from mmtlab.files import fingerprint, write_json
from mmtlab.reports.compare import Choices, compare, systems_of
from mmtlab.reports.comparison import Comparison
from mmtlab.reports.outputs import Output
from mmtlab.reports.sentences import write_sentences
from mmtlab.runs.run import Run
from mmtlab.tracking.entries import Entry
from mmtlab.tracking.store import Store
from mmtlab.tracking.tracker import Tracker
from mmtlab.version import __version__
from mmtlab.workspace import Workspace

REVISION = 2  # raise it when the same outputs give another report


def compare_runs(
    arguments: Sequence[str], workspace: Workspace, texts: Texts, choices: Choices, sentences: Path | None = None
) -> Comparison:
    if sentences and sentences.is_dir():
        raise InputError(f"{sentences} is a folder. Give --sentences a file's name.")
    selection = select(arguments, workspace, texts)
    tracked = "MLFLOW_TRACKING_URI" in os.environ or (workspace.root / "mlflow.db").exists()
    with Tracker(workspace, Store.of(workspace) if tracked else None, "reports") as tracker:
        comparison = _report(selection, choices, tracker)
    if sentences:
        write_sentences(sentences, systems_of(selection.outputs, choices), comparison)
    return comparison


def conclude(runs: Sequence[Run], tracker: Tracker) -> Comparison | None:
    """A job's own report."""
    outputs = list(filter(None, map(job_output, runs)))
    try:
        return _report(Selection([*outputs, *trained_controls(outputs)]), Choices(), tracker)
    except InputError as error:  # variants may use other data; their runs are whole all the same
        progress.say(f"No report was written. {error}")
        return None


def _report(selection: Selection, choices: Choices, tracker: Tracker) -> Comparison:
    workspace = tracker.workspace
    contents = list(map(_content, selection.outputs))
    name = fingerprint(REVISION, __version__, contents, selection.notes, asdict(choices), length=10)
    folder = workspace.root / "reports" / name
    page, record = folder / "report.html", folder / "comparison.json"
    comparison = None
    if workspace.files(page):
        with suppress(ValidationError):
            comparison = Comparison.model_validate(workspace.read_json(record))
    if comparison is None:
        from mmtlab.reports.report import write_report  # Matplotlib is slow to import

        systems = systems_of(selection.outputs, choices)
        comparison = compare(systems, choices, selection.notes)
        with workspace.writing(folder) as partial:
            write_report(partial / page.name, systems, comparison)
            write_json(partial / record.name, comparison.plain())
    params = {"systems": [system.name for system in comparison.systems]}
    tracker.sync(Entry(folder, f"report-{name}", "FINISHED", params, files=[page, record]))
    return comparison.model_copy(update={"report": workspace.url(page)})


def _content(output: Output) -> object:
    """All of an output that a report shows."""
    splits = [(name, split.rows.model_dump_json(), dict(split.scores)) for name, split in output.splits.items()]
    run = [output.folder.url, output.results.model_dump_json()] if output.folder and output.results else None
    return output.name, output.seed, asdict(output.scorer), output.source_language, dict(output.controls), run, splits
