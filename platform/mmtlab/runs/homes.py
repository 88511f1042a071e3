"""A model has one folder, whatever names jobs give it, and one command at a time works in it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from mmtlab.runs.folder import RunFolder
from mmtlab.runs.run import PROMPTER, Run


def model_key(folder: RunFolder) -> str:
    """Equal for folders that would hold the same model. It also names their lock.

    A prompter stands apart, since the way that it decodes must never follow a user's evaluation.
    """
    kind = PROMPTER if folder.method == PROMPTER else "run"
    return f"{kind}-seed{folder.seed}-{folder.settings_id}"


def at_home(runs: Sequence[Run]) -> list[Run]:
    """Each run in the folder that already has its model, or else in that of the first run with the same one."""
    if not runs:
        return []
    existing = defaultdict(list)
    for folder in RunFolder.all_in(runs[0].workspace):
        existing[model_key(folder)].append(folder)
    placed = []
    for run in runs:
        candidates = existing[model_key(run.folder)]
        if not candidates:
            candidates.append(run.folder)
        placed.append(replace(run, folder=_best_of(candidates, run.job.method)))
    return placed


def _best_of(candidates: list[RunFolder], method: str) -> RunFolder:
    """Version 0.1 trained a model again under each name, so there may be several."""
    if len(candidates) == 1:
        return candidates[0]
    return max(candidates, key=lambda folder: (folder.trained, folder.method == method))


@contextmanager
def owning(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Become the one owner of these runs. Every command locks in the same order, so none can deadlock.

    Yields them as they are now, since another command may have given one a folder meanwhile.
    """
    with ExitStack() as locks:
        for key, run in sorted({model_key(run.folder): run for run in runs}.items()):
            locks.enter_context(run.workspace.holding(key, run.folder.path.name))
        yield at_home(runs)
