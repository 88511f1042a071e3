"""The driver's view of its runs: progress bars, and their mirror in MLflow."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from mmtlab import progress
from mmtlab.stages.engine import Event
from mmtlab.stages.run import Run
from mmtlab.tracking.mirror import TrackedRun, Tracker


class Monitor:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.tracked: dict[Path, TrackedRun] = {}
        self.bars: dict[Path, tqdm] = {}

    def event(self, run: Run, event: Event) -> None:
        self._tracked(run)
        if "translated" in event:
            self._bar(run, "translate", event["total"], "sentences", 0).update(event["translated"])
            return
        bar = self._bar(run, "train", event["total"], "updates", event["update"])
        for record in event["records"]:
            if "valid_nll" in record:
                bar.set_postfix_str(f"valid NLL {record['valid_nll']:.3f}", refresh=False)
        bar.update(event["update"] - bar.n)
        self.tracked[run.folder].log_records(event["records"])

    def ended(self, run: Run, failed: bool) -> None:
        if run.folder in self.bars:
            self.bars.pop(run.folder).close()
        tracked = self._tracked(run)
        del self.tracked[run.folder]
        if failed:
            tracked.end("FAILED")
        else:
            mirror_results(run, tracked)

    @staticmethod
    def catch_up(run: Run, tracker: Tracker) -> None:
        """Mirror a finished run that the store has not seen whole."""
        tracker.wait()
        if not tracker.has(run.folder, run.evaluation_id):
            Monitor(tracker).ended(run, failed=False)

    def _tracked(self, run: Run) -> TrackedRun:
        if run.folder not in self.tracked:
            self.tracked[run.folder] = self.tracker.start(run.folder, run.label, params_of(run))
        return self.tracked[run.folder]

    def _bar(self, run: Run, verb: str, total: int, unit: str, done: int) -> tqdm:
        bar = self.bars.get(run.folder)
        if bar is None or bar.unit.strip() != unit:
            if bar is not None:
                bar.close()
            bar = self.bars[run.folder] = progress.bar(f"{verb} {run.label}", total, unit, done)
        return bar


def params_of(run: Run) -> dict[str, Any]:
    return {"method": run.job.method, "seed": run.job.seed, **run.settings}


def mirror_results(run: Run, tracked: TrackedRun, outcome: str | None = None) -> None:
    training = run.read(run.folder / "training.json")
    tracked.log_records(training.pop("history"))
    tracked.log_results({"training": training})
    if evaluated := run.evaluated:
        run.workspace.pull(run.evaluation_folder)
        run.workspace.pull(run.folder / "job.yaml")
        results = run.read(run.evaluation_folder / "results.json")
        files = [run.folder / "job.yaml", run.evaluation_folder / "results.json"]
        files += [run.evaluation_folder / f"{split}.{run.job.data.target}" for split in results["scores"]]
        tracked.log_results(
            {**results["scores"], "probes": results["probes"], "diagnostics": results["diagnostics"]}, files
        )
    tracked.end("FINISHED", run.evaluation_id if evaluated else None, outcome)
