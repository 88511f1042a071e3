"""Runs by name: a path, a folder's name, or a method's name, which stands for its seeds."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mmtlab.errors import InputError, did_you_mean
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.run import PROMPTER
from mmtlab.runs.trials import read_summary
from mmtlab.workspace import Workspace


def trial_folders(workspace: Workspace, only_losers: bool = False) -> set[RunFolder]:
    """The runs that only a sweep's trials have worked in, without the winners.

    `only_losers` also leaves out each sweep's best trial so far, and the trials that will go on.
    """
    made, spared = set(), set()
    for sweep in workspace.children(workspace.root / "sweeps"):
        summary = read_summary(workspace, sweep)
        for rank, trial in enumerate(summary.ranking() if summary else []):
            if trial.dir and trial.made_folder:
                made.add(trial.dir)
            if only_losers and (rank == 0 or trial.state == "running" or trial.retry):
                spared.add(trial.dir)
    folders = (RunFolder.at(workspace, place) for place in made if place not in spared)
    return {folder for folder in folders if not (folder.results() or folder.is_claimed)}


def groups(folders: Sequence[RunFolder]) -> dict[str, list[RunFolder]]:
    """Runs that differ in their seed alone, under the shortest name that finds them: METHOD, or else METHOD-ID."""
    by_settings = defaultdict(list)
    for folder in sorted(folders, key=lambda folder: (folder.method, folder.settings_id, folder.seed)):
        by_settings[_kin(folder)].append(folder)
    owners = defaultdict(set)
    for folder in folders:
        for method in folder.methods():
            owners[method].add(folder.settings_id)
    named = {}
    for seeds in by_settings.values():
        method = seeds[0].method
        named[method if len(owners[method]) == 1 else f"{method}-{seeds[0].settings_id}"] = seeds
    return named


def _kin(folder: RunFolder) -> tuple[str, bool]:
    """Equal for the seeds of one system. A prompter is none of them, whatever its settings."""
    return folder.settings_id, folder.method == PROMPTER


def find_runs(workspace: Workspace, name: str) -> list[RunFolder]:
    """The runs that a name stands for. A method's name may stand for several settings, but never for a trial."""
    if folder := _at_path(workspace, name):
        return [folder]
    everything, trials = RunFolder.all_in(workspace), trial_folders(workspace)
    by_name = defaultdict(list)
    for folder in everything:
        for method in folder.methods():
            by_name[f"{method}-seed{folder.seed}-{folder.settings_id}"].append(folder)
            by_name[f"{method}-{folder.settings_id}"].append(folder)
            if folder not in trials:
                by_name[f"{method}-seed{folder.seed}"].append(folder)
                by_name[method].append(folder)
    if name in by_name:
        return _seeds_beside(by_name[name], name, [folder for folder in everything if folder not in trials])
    known = groups([folder for folder in everything if folder not in trials])
    hint = did_you_mean(name, known) if known else "It has no runs; give --workspace."
    raise InputError(f"'{name}' is no folder, and no run in {workspace.location} has that name. {hint}")


def find_models(workspace: Workspace, name: str) -> list[Path]:
    """The models of the seeds that a name stands for."""
    folders = find_runs(workspace, name.removesuffix("/model") if "://" in name else name)
    trained = [folder for folder in folders if folder.trained]
    if not trained:
        raise InputError(f"'{name}' has no trained model yet. Run its job to the end.")
    if len(choices := groups(trained)) > 1:
        raise InputError(f"'{name}' stands for models with different settings. Choose from: {', '.join(choices)}.")
    return [folder.fetch_model() for folder in trained]


def _seeds_beside(found: list[RunFolder], name: str, others: list[RunFolder]) -> list[RunFolder]:
    """A name without a seed also takes the seeds of its settings that were trained under another name."""
    if any(f"-seed{folder.seed}" in name for folder in found):
        return found
    systems = set(map(_kin, found))
    beside = [folder for folder in others if _kin(folder) in systems]
    by_model = {(folder.settings_id, folder.seed): folder for folder in (*beside, *found)}
    return [by_model[key] for key in sorted(by_model)]


def _at_path(workspace: Workspace, name: str) -> RunFolder | None:
    if workspace.remote and name.startswith(f"{workspace.location}/"):
        return RunFolder(workspace, workspace.root / name.removeprefix(f"{workspace.location}/"))
    if (path := Path(name).expanduser()).is_dir():
        path = path.resolve()
        path = path.parent if path.name == "model" else path
        inside = path.is_relative_to(workspace.root) and not workspace.remote
        return RunFolder(workspace if inside else Workspace(str(path.parent.parent)), path)
    return None
