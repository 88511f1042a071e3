"""Compare finished runs, write their report and mirror it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmtlab import progress
from mmtlab.errors import InputError
from mmtlab.files import fingerprint, read_json, write_json
from mmtlab.stages.run import Run
from mmtlab.tracking.mirror import Tracker

if TYPE_CHECKING:
    from mmtlab.evaluation.systems import Output


def conclude(runs: Sequence[Run], tracker: Tracker) -> dict[str, Any]:
    from mmtlab.evaluation.systems import read_run

    for run in runs:
        for path in (run.evaluation_folder, run.folder / "training.json"):
            run.workspace.pull(path)
    try:
        return report([read_run(run.folder, run.evaluation_id) for run in runs], tracker)
    except InputError as error:  # variants may use other data; their runs are whole all the same
        progress.say(f"No report was written. {error}")
        return {}


def report(outputs: Sequence["Output"], tracker: Tracker) -> dict[str, Any]:
    workspace = tracker.workspace
    name = fingerprint(
        [(out.results, None if out.folder else out.splits, list(out.splits)) for out in outputs], length=10
    )
    folder: Path = workspace.root / "reports" / name
    workspace.pull(folder)
    if not (folder / "comparison.json").exists():
        from mmtlab.evaluation.compare import compare
        from mmtlab.evaluation.report import write_report
        from mmtlab.evaluation.systems import grouped

        systems = grouped(outputs)
        comparison = compare(systems)
        write_report(folder / "report.html", systems, comparison, workspace)
        write_json(folder / "comparison.json", comparison)
        workspace.push(folder)
    comparison = read_json(folder / "comparison.json")
    if not tracker.has(folder, name):
        tracked = tracker.start(
            folder, f"report-{name}", {"systems": [system["name"] for system in comparison["systems"]]}
        )
        tracked.log_results({}, [folder / "report.html", folder / "comparison.json"])
        tracked.end("FINISHED", name)
    return {"comparison": comparison, "report": workspace.url(folder / "report.html")}
