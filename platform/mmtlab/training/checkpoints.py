"""Checkpoints to resume from, and the validated snapshots that the final model is averaged from."""

import json
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mmtlab.errors import InputError, ResourceError, RunError
from mmtlab.files import FORMAT
from mmtlab.progress import say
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
        self.workspace = workspace
        self.folder = folder
        self.step = step
        self.writer = ThreadPoolExecutor(1)
        self.writing: list[Future[None]] = []

    def restore(self, shorter: Sequence[Path] = (), total: int = 0, copies: bool = True) -> Progress:
        """Go on from the newest checkpoint that is whole and has its snapshots, or else from the start.

        One of a `shorter` training serves if it is within `total` updates. With `copies`, its snapshots come here.
        """
        own = self._saved_in(self.folder)
        others = [file for folder in shorter for file in self._saved_in(folder) if _update_of(file) <= total]
        for file in [*reversed(own), *sorted(others, key=_update_of, reverse=True)]:
            if not self.workspace.is_whole(file):
                continue
            progress = Progress(**json.loads(self._read(file, {})["progress"]))
            snapshots = {file.with_name(mine.name): mine for mine in self._snapshots(progress)}
            if not all(map(self.workspace.is_whole, snapshots)):
                continue
            self._read(file, self.step.state)
            self.step.count.fill_(progress.update)
            for theirs, mine in snapshots.items():
                if copies and theirs != mine:
                    with self.workspace.writing(mine) as partial:
                        shutil.copyfile(self.workspace.fetch(theirs), partial)
            return progress
        if own:
            say(f"The checkpoint in {self.workspace.url(self.folder)} is damaged, so training starts again.")
        return Progress()

    def save(self, progress: Progress) -> None:
        file = self._path("update", progress.update)
        self._write(file, self.step.state, {"progress": json.dumps(asdict(progress))})
        keep = {file, *self._snapshots(progress)}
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
        self.workspace.remove(self.folder)

    def wait(self, pending: int = 0) -> None:
        """Block until at most `pending` writes are left, and raise the error of any that failed."""
        while len(self.writing) > pending or (self.writing and self.writing[0].done()):
            self.writing.pop(0).result()

    def _saved_in(self, folder: Path) -> list[Path]:
        return [file for file in self.workspace.files(folder) if file.name.startswith("update-")]

    def _path(self, kind: str, update: int) -> Path:
        return self.folder / f"{kind}-{update:09d}.safetensors"

    def _snapshots(self, progress: Progress) -> list[Path]:
        """Those that the final model may be made from."""
        return [self._path("snapshot", update) for update in {*progress.recent, progress.best_update} - {0}]

    def _write(self, file: Path, vectors: dict[str, Tensor], metadata: dict[str, str]) -> None:
        def write(earlier: list[Future[None]]) -> None:
            for future in earlier:
                future.result()  # never a checkpoint whose snapshots are lost
            named = {
                f"{part}/{name}": view for part, copy in copies.items() for name, view in self.step.named(copy).items()
            }
            try:
                with self.workspace.writing(file) as partial:
                    save_file(named, partial, {"format": str(FORMAT), **metadata})
            except (OSError, SafetensorError) as error:
                raise ResourceError(
                    f"Cannot write {file}: {error}. The last checkpoint is whole; make room and run the command again."
                ) from None
            finally:
                copies.clear()

        self.wait(pending=2)
        copies = {part: vector.to("cpu", copy=True) for part, vector in vectors.items()}
        self.writing.append(self.writer.submit(write, list(self.writing)))

    def _read(self, file: Path, vectors: dict[str, Tensor]) -> dict[str, str]:
        try:
            with safe_open(self.workspace.fetch(file), "pt") as stored:
                if int(stored.metadata()["format"]) > FORMAT:
                    raise InputError(f"{file} was written by a newer mmtlab. Upgrade mmtlab to open it.")
                for part, vector in vectors.items():
                    for name, view in self.step.named(vector).items():
                        view.copy_(stored.get_tensor(f"{part}/{name}"))
                return stored.metadata()
        except (OSError, SafetensorError) as error:
            raise RunError(f"Cannot read {file}: {error}. Delete {self.folder} to train from the start.") from None

    def _remove_all_but(self, keep: set[Path], checkpoint: Future[None]) -> None:
        checkpoint.result()
        for file in {*self.workspace.files(self.folder), *self.folder.iterdir()} - keep:
            self.workspace.remove(file)


def _update_of(checkpoint: Path) -> int:
    return int(checkpoint.stem.partition("-")[2])
