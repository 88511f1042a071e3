"""`mmtlab list`: the workspace's runs, sweeps and stores."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from mmtlab.errors import InputError
from mmtlab.job.syntax import flattened
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.homes import model_key
from mmtlab.runs.names import groups, trial_folders
from mmtlab.runs.plan import Planner
from mmtlab.runs.results import Mean
from mmtlab.runs.trials import read_summary
from mmtlab.stored import Stored
from mmtlab.vision.recipes import recipe_of
from mmtlab.vision.store import LABEL
from mmtlab.workspace import Workspace


class Seed(Stored):
    seed: int
    state: str
    dir: str
    bytes: int
    error: str | None = None


class RunGroup(Stored):
    name: str  # as every command takes it
    method: str
    also_named: list[str]
    seeds: list[int]
    state: str
    scores: dict[str, dict[str, Mean]]  # split -> metric
    bytes: int
    settings: dict[str, Any]  # those that tell it from the other runs
    folders: list[Seed]


class SweepLine(Stored):
    name: str
    dir: str
    metric: str
    trials: dict[str, int]  # by state
    best: float | None
    bytes: int  # with the runs of its trials


class StoreLine(Stored):
    kind: Literal["features", "images"]
    model: str
    dir: str
    items: int
    bytes: int


class Listing(Stored):
    workspace: str
    runs: list[RunGroup]
    sweeps: list[SweepLine]
    stores: list[StoreLine]


def listing(workspace: Workspace) -> Listing:
    folders, trials = RunFolder.all_in(workspace), trial_folders(workspace)
    named = groups([folder for folder in folders if folder not in trials])
    settings = {name: _settings(seeds) for name, seeds in named.items()}
    telling = _telling_keys(list(settings.values()))
    runs = [
        _group(name, seeds, {key: value for key, value in settings[name].items() if key in telling})
        for name, seeds in named.items()
    ]
    return Listing(workspace=workspace.location, runs=runs, sweeps=_sweeps(workspace, trials), stores=stores(workspace))


def state_of(folder: RunFolder) -> str:
    progress = folder.progress()
    if progress and folder.workspace.is_locked(model_key(folder)):
        return f"running ({progress.update}/{progress.total})"
    if progress and progress.state == "failed":
        return "failed"
    if folder.trained:
        return "done" if folder.results() else "trained"
    if folder.results():
        return "damaged"
    return "waiting" if folder.workspace.is_locked(model_key(folder)) else "interrupted"


def size_of(workspace: Workspace, path: Path) -> int:
    return sum(workspace.sizes(path).values())


def _settings(seeds: Sequence[RunFolder]) -> dict[str, Any]:
    """An evaluated seed also knows the size of its training set."""
    return flattened(max(seeds, key=lambda folder: folder.results() is not None).settings())


def _telling_keys(settings: Sequence[dict[str, Any]]) -> set[str]:
    keys = {key for values in settings for key in values}
    return {key for key in keys if len({str(values[key]) for values in settings if key in values}) > 1}


def _group(name: str, seeds: Sequence[RunFolder], settings: dict[str, Any]) -> RunGroup:
    lines = []
    for folder in seeds:
        progress, size = folder.progress(), size_of(folder.workspace, folder.path)
        error = progress.error if progress else None
        lines.append(Seed(seed=folder.seed, state=state_of(folder), dir=folder.url, bytes=size, error=error))
    states = Counter(line.state for line in lines)
    evaluated = [results for folder in seeds if (results := folder.results())]
    # A mean is of one evaluation, so a seed that was last scored with another beam or test set stays out of it.
    latest = max(evaluated, key=lambda results: results.created).evaluation if evaluated else ""
    alike = [results for folder in seeds if (results := folder.evaluation(latest).results())] if latest else []
    scores = {
        split: {metric: Mean.of([each.scores[split].metrics[metric] for each in alike]) for metric in first.metrics}
        for split, first in (alike[0].scores.items() if alike else ())
    }
    methods = list(dict.fromkeys(method for folder in seeds for method in folder.methods()))
    return RunGroup(
        name=name,
        method=methods[0],
        also_named=methods[1:],
        seeds=[folder.seed for folder in seeds],
        state=lines[0].state if len(states) == 1 else ", ".join(f"{count} {state}" for state, count in states.items()),
        scores=scores,
        bytes=sum(line.bytes for line in lines),
        settings=settings,
        folders=lines,
    )


def _sweeps(workspace: Workspace, trials: set[RunFolder]) -> list[SweepLine]:
    lines = []
    for folder in workspace.children(workspace.root / "sweeps"):
        if not (summary := read_summary(workspace, folder)):
            continue
        own = {workspace.root / trial.dir for trial in summary.trials if trial.dir} & {trial.path for trial in trials}
        complete = [trial for trial in summary.ranking() if trial.state == "complete"]
        lines.append(
            SweepLine(
                name=folder.name,
                dir=workspace.url(folder),
                metric=summary.metric,
                trials=dict(Counter(trial.state for trial in summary.trials)),
                best=complete[0].score if complete else None,
                bytes=sum(size_of(workspace, path) for path in (folder, *own)),
            )
        )
    return lines


def stores(workspace: Workspace) -> list[StoreLine]:
    lines, by_jobs = [], None
    for kind in ("features", "images"):
        for folder in workspace.children(workspace.root / kind):
            label = workspace.read_json(folder / LABEL) or {}
            model = "retrieval" if folder.name == "retrieval" else label.get("model")
            if model is None:
                by_jobs = _models_by_jobs(workspace) if by_jobs is None else by_jobs
                model = by_jobs.get(folder.name, "unknown")
            lines.append(
                StoreLine(
                    kind=kind,
                    model=model,
                    dir=workspace.url(folder),
                    items=_items(workspace, kind, folder),
                    bytes=size_of(workspace, folder),
                )
            )
    return lines


def _items(workspace: Workspace, kind: str, folder: Path) -> int:
    files = [file for file in workspace.files(folder) if file.name != LABEL]
    if kind == "images" and folder.name != "retrieval":
        return len(files)
    listings = [workspace.read_json(file) or {} for file in files if file.suffix == ".json"]
    if kind == "images":
        return sum(len(content.get("places", [])) for content in listings)
    return len({key for content in listings for key in content.get("keys", [])})


def _models_by_jobs(workspace: Workspace) -> dict[str, str]:
    """Version 0.1 did not label its stores, but a run's job names the models that their ids come from."""
    from mmtlab.model.folder import CARRIED

    planner = Planner(workspace)
    models: dict[str, str] = {}
    for folder in RunFolder.all_in(workspace):
        job = folder.job()
        if job is None or not job.multimodal:
            continue
        # A local model may have moved, but a trained model carries a copy of it.
        for (section, key), copy in CARRIED.items():
            name = getattr(getattr(job, section), key)
            for place in (name, str(folder.model / copy)):
                with suppress(InputError):
                    models.setdefault(planner.encoder_id(job, place), name)
        with suppress(InputError):
            if generator_id := planner.generator_id(job):
                models[generator_id] = recipe_of(job.imagine).model
    return models
