"""Checkpoints to resume from, and the validated snapshots that the final model is averaged from."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mmtlab.errors import InputError, RunError
from mmtlab.files import FORMAT, atomic
from mmtlab.training.step import Step
from mmtlab.workspace import Workspace


@dataclass
class Progress:
    update: int = 0
    seconds: float = 0
    tokens: int = 0
    best_nll: float | None = None
    best_update: int = 0
    since_best: int = 0  # validations
    recent: list[int] = field(default_factory=list)  # the updates of the snapshots to average
    history: list[dict[str, float]] = field(default_factory=list)


class Checkpoints:
    """Files are written by a thread, in order. An old file goes only after a newer checkpoint is whole."""

    def __init__(self, workspace: Workspace, folder: Path, step: Step) -> None:
        self.workspace, self.folder, self.step = workspace, folder, step
        self.writer, self.writing = ThreadPoolExecutor(1), list[Future[None]]()

    def restore(self) -> Progress:
        saved = [file for file in self.workspace.files(self.folder) if file.name.startswith("update-")]
        if not saved:
            return Progress()
        progress = Progress(**json.loads(self._read(saved[-1], self.step.state)["progress"]))
        self.step.count.fill_(progress.update)
        return progress

    def save(self, progress: Progress) -> None:
        file = self._path("update", progress.update)
        self._write(file, self.step.state, {"progress": json.dumps(asdict(progress))})
        keep = {file, *(self._path("snapshot", update) for update in (*progress.recent, progress.best_update))}
        self.writing.append(self.writer.submit(self._remove_all_but, keep, self.writing[-1]))

    def snapshot(self, update: int) -> None:
        self._write(self._path("snapshot", update), {"weights": self.step.weights}, {})

    def average(self, updates: list[int]) -> Tensor:
        self.wait()
        total, one = (torch.zeros_like(self.step.weights, device="cpu") for _ in range(2))
        for update in updates:
            self._read(self._path("snapshot", update), {"weights": one})
            total += one
        return total / len(updates)

    def clear(self) -> None:
        """Free the disk, once the model is saved."""
        self.wait()
        self._remove_all_but(set())
        self.folder.rmdir()

    def wait(self, pending: int = 0) -> None:
        """Block until at most `pending` writes are left, and raise the error of any that failed."""
        while len(self.writing) > pending or (self.writing and self.writing[0].done()):
            self.writing.pop(0).result()

    def _path(self, kind: str, update: int) -> Path:
        return self.folder / f"{kind}-{update:09d}.safetensors"

    def _write(self, file: Path, vectors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        def write(earlier: list[Future[None]]) -> None:
            for future in earlier:
                future.result()  # never a checkpoint whose snapshots are lost
            named = {
                f"{part}/{name}": view for part, copy in copies.items() for name, view in self.step.named(copy).items()
            }
            try:
                with atomic(file) as partial:
                    save_file(named, partial, {"format": str(FORMAT), **metadata})
            except (OSError, SafetensorError) as error:
                raise RunError(
                    f"Cannot write {file}: {error}. The last checkpoint is whole; make room and run the command again."
                ) from None
            finally:
                copies.clear()
            self.workspace.push(file)

        self.wait(pending=2)
        copies = {part: vector.to("cpu", copy=True) for part, vector in vectors.items()}
        self.writing.append(self.writer.submit(write, list(self.writing)))

    def _read(self, file: Path, vectors: dict[str, Tensor]) -> dict[str, str]:
        self.workspace.pull(file)
        try:
            with safe_open(file, "pt") as stored:
                if int(stored.metadata()["format"]) > FORMAT:
                    raise InputError(f"{file} was written by a newer mmtlab. Upgrade mmtlab to open it.")
                for part, vector in vectors.items():
                    for name, view in self.step.named(vector).items():
                        view.copy_(stored.get_tensor(f"{part}/{name}"))
                return stored.metadata()
        except (OSError, SafetensorError) as error:
            raise RunError(f"Cannot read {file}: {error}. Delete {self.folder} to train from the start.") from None

    def _remove_all_but(self, keep: set[Path], checkpoint: Future[None] | None = None) -> None:
        if checkpoint:
            checkpoint.result()
        for file in {*self.workspace.files(self.folder), *self.folder.iterdir()} - keep:
            self.workspace.remove(file)
