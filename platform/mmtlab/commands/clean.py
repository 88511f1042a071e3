"""`mmtlab clean`: free disk. What cannot be made again cheaply goes only when it is asked for by name."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from mmtlab.commands.listing import size_of, stores
from mmtlab.errors import InputError
from mmtlab.files import PARTIAL, delete
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.names import trial_folders
from mmtlab.stored import Stored
from mmtlab.workspace import Workspace


class Item(Stored):
    what: str
    path: str
    bytes: int


class Cleaning(Stored):
    items: list[Item]
    bytes: int
    deleted: bool


def clean(workspace: Workspace, also: Collection[str], agree: Callable[[Cleaning], bool]) -> Cleaning:
    """Delete what can go, if `agree` says so. `also` may hold "features", "trials" and "images"."""
    _require_idle(workspace)
    found = dict(_candidates(workspace, also))
    partial = sorted(workspace.root.rglob(PARTIAL))  # these are on this machine alone, even for a bucket
    items = [Item(what=what, path=workspace.url(path), bytes=size_of(workspace, path)) for path, what in found.items()]
    items += [Item(what="an unfinished write", path=str(path), bytes=_local_size(path)) for path in partial]
    proposal = Cleaning(items=items, bytes=sum(item.bytes for item in items), deleted=False)
    if not items or not agree(proposal):
        return proposal
    _require_idle(workspace)  # the answer may have taken a while
    for path in found:
        workspace.remove(path)
    for path in partial:
        delete(path)
    return proposal.model_copy(update={"deleted": True})


def _candidates(workspace: Workspace, also: Collection[str]) -> Iterator[tuple[Path, str]]:
    root = workspace.root
    trials = trial_folders(workspace, only_losers=True) if "trials" in also else set()
    for folder in RunFolder.all_in(workspace):
        if folder in trials:
            yield folder.path, "a sweep's losing trial, with its model"
        elif workspace.files(folder.checkpoints) and folder.trained:
            yield folder.checkpoints, "a finished run's last checkpoint, which a longer training would go on from"
    if workspace.files(root / "logs"):
        yield root / "logs", "Ray's logs"
    for store in stores(workspace):
        if store.kind in also:
            what = "features" if store.kind == "features" else "drawn images"
            yield root / store.kind / Path(store.dir).name, f"{what} of {store.model}"


def _local_size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _require_idle(workspace: Workspace) -> None:
    if any(workspace.is_locked(lock.name) for lock in (workspace.root / "locks").glob("*")):
        raise InputError(f"Another command is working in {workspace.location}. Clean it when that has ended.")
