"""A sweep's trials on the driver: each owns its run while it works, and is recorded in the study and in MLflow."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from filelock import FileLock, Timeout

from mmtlab import progress
from mmtlab.commands.execute import scored
from mmtlab.commands.monitor import Recorder
from mmtlab.engines.engine import Engine
from mmtlab.engines.worker import Worker
from mmtlab.errors import InputError, ResourceError
from mmtlab.runs.events import ReachedRung, Rung
from mmtlab.runs.homes import at_home, model_key
from mmtlab.runs.run import Run
from mmtlab.runs.trials import Trial
from mmtlab.stages.imagine import imagine
from mmtlab.stages.tasks import train_and_decode
from mmtlab.sweeps.plan import SweepPlan
from mmtlab.sweeps.study import Study
from mmtlab.tracking.entries import Status, run_entry
from mmtlab.tracking.tracker import Tracker
from mmtlab.training.results import Trained

STATUS: dict[str, Status] = {"running": "RUNNING", "complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


def sync_trial(plan: SweepPlan, trial: Trial, run: Run, tracker: Tracker) -> None:
    entry = run_entry(run.folder, run.evaluation)
    tracker.sync(
        replace(
            entry,
            folder=plan.folder / f"trials/{trial.number}",
            name=f"trial-{trial.number}",
            status=STATUS[trial.state],
            params={"method": run.job.method, "seed": run.job.seed, **run.settings},
            tags={} if trial.state == "running" else {"outcome": trial.state},
            metrics={**entry.metrics, "score": trial.score},
            parent=plan.folder,
        )
    )


@dataclass(frozen=True)
class _Active:
    run: Run
    recorder: Recorder
    lock: FileLock


class DriverTrials:
    """What Ray Tune asks for trials, and tells of them."""

    def __init__(
        self,
        plan: SweepPlan,
        study: Study,
        rungs: Sequence[Rung],
        engine: Engine,
        tracker: Tracker,
        advance: Callable[[], object],
    ) -> None:
        self.plan = plan
        self.study = study
        self.rungs = rungs
        self.engine = engine
        self.tracker = tracker
        self.advance = advance
        self.locks: dict[str, FileLock] = {}
        self.active: dict[int, _Active] = {}
        self.waiting: list[tuple[Trial, Run]] = []  # for another trial, or another command, to train their model
        self.has_more = True

    @property
    def finished(self) -> bool:
        return not (self.has_more or self.waiting)

    def begin(self) -> tuple[int, Callable[[Worker], Any]] | None:
        for trial, run in self.waiting:
            if lock := self._own(run):
                self.waiting.remove((trial, run))
                return self._start(trial, run, lock)
        # A trial that waits leaves its place to one more, but the study is not asked far ahead of its results.
        if len(self.waiting) > len(self.active) or not (planned := self._plan_next()):
            return None
        self.waiting.append(planned)
        return self.begin()

    def observe(self, number: int, event: object) -> bool:
        recorder = self.active[number].recorder
        if isinstance(event, Trained):
            recorder.trained(event)
        elif isinstance(event, ReachedRung) and not self.study.passes(number, event.number, event.score):
            recorder.write()
            self._release(number)
            return False
        return True

    def end(self, number: int, outcome: Any) -> None:
        run, recorder = self.active[number].run, self.active[number].recorder
        if failure := scored(run, outcome):
            progress.say(f"Trial {number} failed: {failure}")
            self.study.fail(number, str(failure), retry=isinstance(failure, ResourceError))
            if not run.folder.trained:
                with suppress(OSError):
                    recorder.write(failure)
        else:
            results = run.evaluation.results()
            assert results
            by_bleu = self.plan.job.sweep.metric == "bleu"
            score = results.scores["valid"].bleu if by_bleu else results.training.valid_nll
            run.folder.clear_progress()
            self.study.complete(number, score, results.training.seconds)
        self._release(number)

    def close(self) -> None:
        for lock in self.locks.values():
            lock.release(force=True)

    def _plan_next(self) -> tuple[Trial, Run] | None:
        while self.has_more and (trial := self.study.next()):
            try:
                return trial, self.plan.run(trial.overrides)
            except InputError as error:  # each value is valid alone, but not this combination
                self.study.fail(trial.number, str(error), retry=False)
                self.advance()
        self.has_more = False
        return None

    def _own(self, run: Run) -> FileLock | None:
        """The run's lock, if it can be had now. Trials that only decode a trained model may share it."""
        key = model_key(run.folder)
        lock = self.locks.setdefault(key, run.workspace.lock(key))
        if lock.is_locked and not run.folder.trained:
            return None
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def _start(self, trial: Trial, run: Run, lock: FileLock) -> tuple[int, Callable[[Worker], Any]]:
        (run,) = at_home([run])
        imagine([run], self.engine)  # all is drawn; this only finds each row's image
        is_new = not run.workspace.files(run.folder.job_file)
        place = run.folder.path.relative_to(run.workspace.root).as_posix()
        self.study.note(trial.number, dir=place, made_folder=trial.made_folder or is_new)
        if is_new:
            run.folder.write_job(run.job)
        recorder = Recorder(run, partial(self._sync, trial.number, run))
        self.active[trial.number] = _Active(run, recorder, lock)
        self._sync(trial.number, run)
        rungs = [rung for rung in self.rungs if str(rung.number) not in trial.rungs]
        return trial.number, partial(train_and_decode, run, True, rungs)

    def _release(self, number: int) -> None:
        active = self.active.pop(number)
        self._sync(number, active.run)
        active.lock.release()
        self.advance()

    def _sync(self, number: int, run: Run) -> None:
        sync_trial(self.plan, self.study.trials[number], run, self.tracker)
