"""The training loop, the same on one worker or many."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed

from mmtlab.errors import RunError
from mmtlab.job.settings import Job, Train
from mmtlab.lanes import Lanes, open_lanes
from mmtlab.model.batch import Examples, by_length
from mmtlab.model.network import Network
from mmtlab.model.objective import sentence_nll
from mmtlab.training.batching import PIECE_TOKENS
from mmtlab.training.checkpoints import Checkpoints
from mmtlab.training.residency import place_features
from mmtlab.training.results import Fitted, Trained
from mmtlab.training.step import Step
from mmtlab.training.updates import Updates
from mmtlab.workspace import Workspace

LOG_EVERY = 50
UNSAVED_SNAPSHOTS = 8  # only a checkpoint removes old snapshots, so one is due after this many
KEPT_SNAPSHOT_BYTES = 256 << 20  # the most that a finished run keeps of those that it averaged
Emit = Callable[[Trained], object]
Validated = Callable[[int, float], object]  # given the update and its validation NLL


def learning_rate(update: int, total: int, settings: Train) -> float:
    warmup = settings.warmup_updates(total)
    if update <= warmup:
        return settings.lr * update / warmup
    if settings.schedule == "linear":
        return settings.lr * (total + 1 - update) / (total + 1 - warmup)
    return settings.lr * math.sqrt(warmup / update)


def keeps_snapshots(step: Step, count: int) -> bool:
    """If not, a longer training ends as an unbroken one would only once it has had `count` more validations."""
    return count * step.weights.nbytes <= KEPT_SNAPSHOT_BYTES


class Trainer:
    def __init__(
        self,
        job: Job,
        network: Network,
        train: Examples,
        valid: Examples,
        workspace: Workspace,
        folder: Path,
        gpu_share: float = 1.0,
        shorter: Sequence[Path] = (),
    ) -> None:
        """`gpu_share` is the part of the card's memory that this worker may fill.

        `shorter` are the checkpoint folders of finished trainings that differ from this one in their length alone.
        """
        self.settings = job.train
        self.network = network
        self.device = network.device
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self.workers = distributed.get_world_size() if distributed.is_initialized() else 1
        self.step = Step.of(job, network.train())
        self.updates = Updates(job, train, self.step, self.rank, self.workers)
        self.total = self.updates.total
        if self.device.type == "cuda":
            self.step.prepare(self.updates.of_each_shape())
        self.updates.examples, self.valid = place_features([train, valid], self.device, gpu_share)
        self.checkpoints = Checkpoints(workspace, folder, self.step)
        self.progress = self.checkpoints.restore(shorter, self.total, copies=self.rank == 0)
        self.unread: list[Tensor] = []  # each update's loss terms, still on the device
        # Where the updates ended, before the closing validation and the averaging.
        self.ending = self.progress
        self.last_weights = self.step.weights

    def fit(self, emit: Emit, validated: Validated = lambda update, nll: None) -> Fitted | None:
        """Train to the end, and leave the final weights in the first worker's network. The others return None.

        That worker calls `emit` with progress and records, and `validated` while the validated weights are in place.
        """
        resumed_from = self.progress.update
        emit = emit if self.rank == 0 else lambda event: None
        emit(Trained(resumed_from, self.total, list(self.progress.history)))
        with open_lanes(self.updates.most_lanes) as lanes:
            self._train(emit, validated, lanes)
            self.ending = deepcopy(self.progress)
            self._close(emit, validated, lanes)
            return None if self.rank else self._finish(lanes, resumed_from)

    def keep_ending(self) -> None:
        """Leave only what a longer training goes on from. Call it after `fit`, once the model is saved."""
        self.step.weights.copy_(self.last_weights)
        is_small = keeps_snapshots(self.step, self.settings.average)
        self.checkpoints.save(self.ending if is_small else replace(self.ending, recent=[]))
        self.checkpoints.wait()

    def _close(self, emit: Emit, validated: Validated, lanes: Lanes) -> None:
        """Validate the last update if that was not due. A longer training would not, so `ending` comes before it."""
        progress = self.progress
        if progress.update in progress.recent:
            return
        started = time.monotonic()
        if self.unread:
            self._record()
        else:  # it had nothing to train
            progress.history.append({"update": progress.update})
        self._validate(progress.history[-1], validated, lanes)
        progress.seconds += time.monotonic() - started
        emit(Trained(progress.update, self.total, progress.history[-1:]))

    def _train(self, emit: Emit, validated: Validated, lanes: Lanes) -> None:
        settings, progress = self.settings, self.progress
        started = time.monotonic() - progress.seconds
        saved = shown = time.monotonic()
        unsaved = 0  # snapshots since the last checkpoint
        self.network.train()
        for update in self.updates.after(progress.update):
            if settings.patience and progress.since_best >= settings.patience:
                break
            self.step.accumulate(update, lanes)
            progress.update += 1
            progress.tokens += update.tokens
            rate = learning_rate(progress.update, self.total, settings)
            self.unread.append(self.step.update(progress.update, rate, lanes))

            now = time.monotonic()
            records = []
            validates = progress.update % self.updates.between_validations == 0
            if progress.update == self.total and not validates:  # `_close` records it
                break
            unsaved += validates
            saves = self.rank == 0 and (now - saved >= settings.checkpoint_seconds or unsaved >= UNSAVED_SNAPSHOTS)
            if validates or saves or progress.update % LOG_EVERY == 0:
                records.append(self._record())
            if validates:
                self._validate(records[0], validated, lanes)
            progress.seconds = time.monotonic() - started
            if saves:
                self.checkpoints.save(progress)
                saved = now
                unsaved = 0
            if records or now - shown > 0.5:
                emit(Trained(progress.update, self.total, records))
                shown = now
        progress.seconds = time.monotonic() - started

    def _record(self) -> dict[str, float]:
        """The mean terms since the last record. Only this and validation wait for the device."""
        terms = torch.stack(self.unread).cpu()  # (updates, terms)
        update = self.progress.update
        self.unread.clear()
        if not (finite := terms[:, 0].isfinite()).all():
            first = update - len(terms) + 1 + int(finite.int().argmin())
            raise RunError(
                f"The loss became NaN or infinite at update {first}. Try a lower train.lr or a longer warm-up."
            )
        means = dict(zip(self.step.term_names, terms.mean(0).tolist(), strict=True))
        record = {"update": update, "lr": learning_rate(update, self.total, self.settings)}
        record |= {name: mean for name, mean in means.items() if name in self.step.active}
        self.progress.history.append(record)
        return record

    def _validate(self, record: dict[str, float], validated: Validated, lanes: Lanes) -> None:
        progress = self.progress
        with self._evaluating(self.step.ema):
            nll = self._valid_nll(lanes, self.rank, self.workers)
            record["valid_nll"] = nll
            if not math.isfinite(nll):
                raise RunError(f"The validation loss became NaN at update {progress.update}. Try a lower train.lr.")
            if self.rank == 0:
                self.checkpoints.snapshot(progress.update)
                validated(progress.update, nll)
        progress.recent = [*progress.recent, progress.update][-self.settings.average :]
        progress.since_best += 1
        if progress.best_nll is None or nll < progress.best_nll:
            progress.best_nll = nll
            progress.best_update = progress.update
            progress.since_best = 0

    @contextmanager
    def _evaluating(self, weights: Tensor | None) -> Iterator[None]:
        own = None if weights is None else self.step.weights.clone()
        if weights is not None:
            self.step.weights.copy_(weights)
        self.network.eval()
        yield
        self.network.train()
        if own is not None:
            self.step.weights.copy_(own)

    def _valid_nll(self, lanes: Lanes, rank: int = 0, workers: int = 1) -> float:
        """Plain NLL for each target token, in nats."""

        def nll(rows: np.ndarray) -> Tensor:
            with torch.no_grad(), self.step.autocast():
                return sentence_nll(self.network, self.valid.batch(rows)).sum()

        lengths = np.maximum(self.valid.source.lengths, self.valid.target.lengths)
        tokens = min(self.settings.batch_tokens, PIECE_TOKENS) if self.step.on_lanes else self.settings.batch_tokens
        batches = list(by_length(lengths, tokens, 4 * (self.settings.batch_sentences or 128)))
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        for part in lanes(nll, batches[rank::workers]):
            total += part
        if workers > 1:
            distributed.all_reduce(total)
        return total.item() / int(self.valid.target.lengths.sum())

    def _finish(self, lanes: Lanes, resumed_from: int) -> Fitted:
        """Take the average of the last snapshots, or the best one where that validates better."""
        progress = self.progress
        self.network.eval()
        self.last_weights = self.step.weights.to("cpu", copy=True)
        self.step.weights.copy_(self.checkpoints.average(progress.recent))
        nll = self._valid_nll(lanes)
        chosen = progress.recent
        if progress.best_nll is not None and progress.best_nll < nll:
            nll = progress.best_nll
            chosen = [progress.best_update]
            self.step.weights.copy_(self.checkpoints.average(chosen))
        return Fitted(
            resumed_from=resumed_from,
            updates=progress.update,
            seconds=round(progress.seconds, 2),
            target_tokens=progress.tokens,
            valid_nll=nll,
            averaged_updates=chosen,
            parameters=sum(weight.numel() for weight in self.network.parameters()),
            history=progress.history,
        )
