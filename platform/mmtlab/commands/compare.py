"""`mmtlab compare`: compare finished runs, write their report and mirror it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmtlab import progress
from mmtlab.errors import InputError
from mmtlab.files import fingerprint, write_json
from mmtlab.reports.systems import Output, grouped, read_run
from mmtlab.runs.run import Run
from mmtlab.tracking.entries import Entry
from mmtlab.tracking.tracker import Tracker


def conclude(runs: Sequence[Run], tracker: Tracker) -> dict[str, Any]:
    for run in runs:
        run.workspace.fetch(run.folder.path, "*.json")
    try:
        return report([read_run(run.folder.path, run.evaluation_id) for run in runs], tracker)
    except InputError as error:  # variants may use other data; their runs are whole all the same
        progress.say(f"No report was written. {error}")
        return {}


def report(outputs: Sequence[Output], tracker: Tracker) -> dict[str, Any]:
    workspace = tracker.workspace
    name = fingerprint(
        [(out.results, None if out.folder else out.splits, list(out.splits)) for out in outputs], length=10
    )
    folder: Path = workspace.root / "reports" / name
    comparison = workspace.read_json(folder / "comparison.json")
    if comparison is None or not workspace.files(folder / "report.html"):
        from mmtlab.reports.compare import compare
        from mmtlab.reports.report import write_report

        systems = grouped(outputs)
        comparison = compare(systems)
        with workspace.writing(folder) as partial:
            write_report(partial / "report.html", systems, comparison, workspace)
            write_json(partial / "comparison.json", comparison)
    params = {"systems": [system["name"] for system in comparison["systems"]]}
    files = [folder / "report.html", folder / "comparison.json"]
    tracker.sync(Entry(folder, f"report-{name}", "FINISHED", params, files=files))
    return {"comparison": comparison, "report": workspace.url(folder / "report.html")}
