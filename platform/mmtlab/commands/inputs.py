"""The stages before training, in order."""

from collections.abc import Sequence

from mmtlab.commands.execute import execute, raise_together
from mmtlab.commands.preflight import rehearsals, require_models
from mmtlab.engines.engine import Engine
from mmtlab.engines.resources import Demand
from mmtlab.engines.worker import Failure
from mmtlab.runs.homes import owning
from mmtlab.runs.run import Run
from mmtlab.stages.extract import extract, extract_for_retrieval, extractions
from mmtlab.stages.imagine import by_generator, imagine, still_to_draw
from mmtlab.stages.prepare import prepare
from mmtlab.stored import Stored
from mmtlab.tracking.entries import run_entry
from mmtlab.tracking.tracker import Tracker


class Work(Stored):
    """What one command had to make."""

    images_drawn: int = 0
    prompts_cut: int = 0
    items_extracted: int = 0


def make_inputs(runs: Sequence[Run], engine: Engine, tracker: Tracker, until: str = "extract") -> Work:
    """Refuse what cannot work, then prepare, imagine and extract."""
    prompters = list({run.prompter.folder: run.prompter for run in runs if run.prompter}.values())
    if until != "prepare":
        require_models(runs)
    for run in (*runs, *prompters):
        prepare(run)
    if until != "prepare" and _is_costly(runs):
        outcomes = rehearsals([run for run in runs if not run.folder.trained], engine)
        raise_together({run: outcome for run, outcome in outcomes if isinstance(outcome, Failure)})
    with owning(prompters):
        for prompter in execute(prompters, engine, tracker, evaluates=False):
            tracker.sync(run_entry(prompter.folder))
    if until == "prepare":
        return Work()
    demand = Demand(gpus=0) if all(run.job.train.gpus == 0 for run in runs) else Demand()
    extracted = extract_for_retrieval(runs, engine, demand)
    drawn = imagine(runs, engine, demand)
    if until != "imagine":
        extracted += extract(runs, engine, demand)
    return Work(images_drawn=drawn.count, prompts_cut=drawn.cut, items_extracted=extracted)


def _is_costly(runs: Sequence[Run]) -> bool:
    """Whether anything is drawn or encoded before the first training would show a fault."""
    return any(map(still_to_draw, by_generator(runs))) or any(each.missing() for each in extractions(runs))
