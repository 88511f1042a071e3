"""The driver's view of a run: its progress bar, its progress.json, and their mirror in MLflow."""

import time
from collections.abc import Callable

from tqdm import tqdm

from mmtlab import progress
from mmtlab.engines.worker import Failure
from mmtlab.runs.events import Translated
from mmtlab.runs.results import Progress
from mmtlab.runs.run import Run
from mmtlab.training.results import Record, Trained

RECORD_SECONDS = 3  # between two writes of progress.json


class Recorder:
    """Keeps a run's progress.json, and calls `sync` when it holds new records."""

    def __init__(self, run: Run, sync: Callable[[], object]) -> None:
        self.folder = run.folder
        self.sync = sync
        self.progress = Progress()
        self.history: dict[float, Record] = {}  # by update, since a worker that resumes sends its records again
        self.written = -float("inf")
        self.synced: int | None = None  # records

    def trained(self, event: Trained) -> None:
        self.history |= {record["update"]: record for record in event.records}
        self.progress = Progress(update=event.update, total=event.total)
        if time.monotonic() - self.written < RECORD_SECONDS:
            return
        self.write()
        if len(self.history) != self.synced:
            self.synced = len(self.history)
            self.sync()

    def write(self, failure: Failure | None = None) -> None:
        changes = {"state": "failed", "error": str(failure)} if failure else {}
        history = [self.history[update] for update in sorted(self.history)]
        self.folder.write_progress(self.progress.model_copy(update={"history": history, **changes}))
        self.written = time.monotonic()


class Bars:
    """A run's bar for training, and then the one for translating."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.bar: tqdm | None = None
        self.verb = ""

    def trained(self, event: Trained) -> None:
        bar = self._bar("train", event.total, "updates", event.update)
        if validated := [record["valid_nll"] for record in event.records if "valid_nll" in record]:
            bar.set_postfix_str(f"valid NLL {validated[-1]:.3f}", refresh=False)
        bar.update(event.update - bar.n)

    def translated(self, event: Translated) -> None:
        self._bar("translate", event.total, "sentences", 0).update(event.sentences)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _bar(self, verb: str, total: int, unit: str, done: int) -> tqdm:
        if self.bar is None or verb != self.verb:
            self.close()
            self.bar = progress.bar(f"{verb} {self.label}", total, unit, done)
            self.verb = verb
        return self.bar
