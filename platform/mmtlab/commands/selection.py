"""From the arguments of `compare` to outputs: runs by path or name, a job's runs, or other systems' files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mmtlab.errors import InputError, did_you_mean
from mmtlab.evaluation.metrics import Scorer
from mmtlab.job.languages import language_of
from mmtlab.job.load import load_jobs
from mmtlab.job.settings import Job
from mmtlab.reports.choosing import choose
from mmtlab.reports.files import OutputFile, Target
from mmtlab.reports.outputs import Output, read_output
from mmtlab.runs.folder import NAME, RunFolder
from mmtlab.runs.names import find_runs, trial_folders
from mmtlab.runs.plan import Planner
from mmtlab.runs.run import PROMPTER, Run
from mmtlab.workspace import Workspace

MOST_NAMED = 5  # runs in one note


@dataclass(frozen=True)
class Texts:
    """Which rows to compare on, and how to read them. Runs bring their own."""

    split: str | None = None
    references: Sequence[Path] = ()
    language: str | None = None
    tokenized: bool = False
    tokenizer: str | None = None
    sources: Path | None = None
    source_language: str = "en"


@dataclass
class Selection:
    outputs: list[Output] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Named:
    folder: RunFolder
    name: str


_Item = Run | _Named | OutputFile


def select(arguments: Sequence[str], workspace: Workspace, texts: Texts) -> Selection:
    """In the order given. No argument stands for the whole workspace."""
    items = _items(arguments, workspace)
    evaluated = {item.folder: item.name for item in items if isinstance(item, _Named) and item.folder.results()}
    chosen = choose(evaluated)
    entries: list[Output | OutputFile] = []
    unread = []
    for item in items:
        if isinstance(item, OutputFile):
            entries.append(item)
        elif output := job_output(item) if isinstance(item, Run) else chosen.outputs.get(item.folder):
            entries.append(output)
        else:
            unread.append(item.folder)
    if any(isinstance(item, Run) for item in items):
        entries += trained_controls([entry for entry in entries if isinstance(entry, Output)])
    unread = [folder for folder in unread if folder not in {getattr(entry, "folder", None) for entry in entries}]
    notes = _passed_over(unread)
    runs = [entry for entry in entries if isinstance(entry, Output)]
    if not runs and (unread or not entries):
        fix = "Run a job to its end first." if unread else f"{workspace.location} has no runs; give --workspace."
        raise InputError(" ".join(["There is no evaluated run to compare.", *notes, fix]))
    return Selection(_on_same_rows(entries, texts), [*notes, *chosen.notes, *_unnamed_controls(runs, unread)])


def job_output(run: Run) -> Output | None:
    """The evaluation that the job asks for, under the job's name for the model."""
    results = run.evaluation.results()
    output = read_output(run.folder, run.job.method, [results]) if results else None
    return replace(output, controls=run.controls) if output else None


def trained_controls(runs: Sequence[Output]) -> list[Output]:
    """The controls that earlier jobs trained for these runs. A job cannot win a verdict by leaving one out."""
    present = {run.settings_id for run in runs}
    methods = {settings_id: run for run in runs for settings_id in run.controls.values() if settings_id not in present}
    found = []
    for workspace in {run.folder.workspace for run in methods.values() if run.folder}:
        for folder in RunFolder.all_in(workspace):
            if (method := methods.get(folder.settings_id)) and (control := _on_rows_of(method, folder)):
                found.append(control)
    return found


def _on_rows_of(method: Output, folder: RunFolder) -> Output | None:
    """The run's evaluation on the method's rows, if it has one. One with the method's search comes first."""
    for results in sorted(folder.all_results(), key=lambda results: results.search != method.search):
        output = read_output(folder, folder.method, [results])
        if output and output.scorer == method.scorer and _references(method).items() <= _references(output).items():
            return replace(output, splits={split: output.splits[split] for split in method.splits})
    return None


def _references(output: Output) -> dict[str, list[tuple[str, ...]]]:
    return {name: list(split.rows.all_references) for name, split in output.splits.items()}


def _items(arguments: Sequence[str], workspace: Workspace) -> list[_Item]:
    if not arguments:
        return [_Named(folder, folder.method) for folder in RunFolder.all_in(workspace)]
    has_job = any(map(_is_job, arguments))
    overrides = [argument for argument in arguments if has_job and _is_override(argument)]
    items: list[_Item] = []
    for argument in dict.fromkeys(argument for argument in arguments if argument not in overrides):
        name, equals, path = argument.partition("=")
        if _is_job(argument):
            items += Planner(workspace).plan(load_jobs(argument, overrides))
        elif Path(argument).exists() and not Path(argument).is_dir():
            items.append(OutputFile(argument, Path(argument)))
        elif equals and not Path(argument).is_dir():
            items.append(OutputFile(name or path, Path(path).expanduser()))
        else:
            items += _runs_named(argument, workspace)
    return items


def _is_job(argument: str) -> bool:
    return argument.endswith((".yaml", ".yml")) and ("=" not in argument or Path(argument).is_file())


def _is_override(argument: str) -> bool:
    key, equals, _ = argument.partition("=")
    return bool(equals) and key.partition(".")[0] in (*Job.model_fields, "variants")


def _runs_named(argument: str, workspace: Workspace) -> list[_Named]:
    try:
        folders = find_runs(workspace, argument.rstrip("/") or argument)
    except InputError as error:
        raise InputError(str(error).replace("is no folder", "is no file or folder")) from None
    named = []
    for folder in folders:
        if NAME.fullmatch(folder.path.name):
            name = argument if argument in folder.methods() else folder.method
        elif results := folder.results():  # a copy under another name
            name = results.method
        else:
            raise InputError(f"{argument} is not an evaluated run: it has no results.json.")
        named.append(_Named(folder, name))
    return named


def _passed_over(folders: Iterable[RunFolder]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    trials: dict[Workspace, set[RunFolder]] = {}
    for folder in dict.fromkeys(folders):
        if folder.workspace not in trials:
            trials[folder.workspace] = trial_folders(folder.workspace)
        progress = folder.progress()
        if folder in trials[folder.workspace]:
            reason = "a sweep's trials"
        elif progress and progress.state == "failed":
            reason = "failed"
        elif folder.path.name.startswith(f"{PROMPTER}-seed"):
            reason = "they only write prompts"
        else:
            reason = "not evaluated"
        by_reason.setdefault(reason, []).append(folder.path.name)
    return [f"Passed over {len(names)} run(s), {reason}: {_some(names)}." for reason, names in by_reason.items()]


def _unnamed_controls(runs: Sequence[Output], unread: Sequence[RunFolder]) -> list[str]:
    """A verdict must not seem to have met a control that was trained but is not here."""
    absent = {settings_id for run in runs for settings_id in run.controls.values()} - {run.settings_id for run in runs}
    workspaces = {run.folder.workspace for run in runs if run.folder} if absent else set()
    folders = [folder for workspace in workspaces for folder in RunFolder.all_in(workspace) if folder not in unread]
    names = {f"{each.method}-{each.settings_id}" for each in folders if each.settings_id in absent and each.results()}
    return (
        [f"These controls were trained too, and count only if you name them: {_some(sorted(names))}."] if names else []
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (", ..." if len(names) > MOST_NAMED else "")


def _on_same_rows(entries: Sequence[Output | OutputFile], texts: Texts) -> list[Output]:
    entries = [_as_asked(entry, texts) if isinstance(entry, Output) else entry for entry in entries]
    runs = [entry for entry in entries if isinstance(entry, Output)]
    if len(runs) == len(entries) and not texts.references:
        return runs
    target = _target(runs, texts)
    outputs: list[Output] = []
    for entry in entries:
        if isinstance(entry, OutputFile):
            earlier = sum(output.name == entry.name and not output.results for output in outputs)
            outputs.append(target.read(entry, seed=earlier + 1))
        else:
            run = _only(entry, target.split)
            outputs.append(target.holding(run) if texts.references else run)
    return outputs


def _as_asked(run: Output, texts: Texts) -> Output:
    if texts.language and language_of(texts.language).code != language_of(run.scorer.language).code:
        raise InputError(f"{run.name} translates into '{run.scorer.language}', not '{texts.language}'. Drop --lang.")
    if texts.tokenized and not run.scorer.tokenized:
        raise InputError(f"{run.name} writes raw text. Drop --tokenized.")
    if texts.tokenizer and texts.tokenizer != run.scorer.bleu_tokenizer:
        run = replace(run, scorer=replace(run.scorer, tokenizer=texts.tokenizer), protocol=None)
    return _only(run, texts.split) if texts.split else run


def _only(run: Output, split: str) -> Output:
    if split not in run.splits:
        raise InputError(f"{run.name}, seed {run.seed}, has no split '{split}'. {did_you_mean(split, run.splits)}")
    return replace(run, splits={split: run.splits[split]})


def _target(runs: Sequence[Output], texts: Texts) -> Target:
    if not runs:
        if not (texts.references and texts.language):
            raise InputError("Without a run among them, files need --ref and --lang.")
        scorer = Scorer(texts.language, texts.tokenized, texts.tokenizer)
        return Target.of_files(texts.split or "test", texts.references, texts.sources, scorer, texts.source_language)
    first = runs[0]
    splits = [split for split in first.splits if split != "valid"] or list(first.splits)
    if len(splits) > 1:
        raise InputError(f"Say with --split which set the files translate: {', '.join(splits)}.")
    own = Target.of_run(first, splits[0])
    if not texts.references:
        return own
    given = Target.of_files(own.split, texts.references, None, own.scorer, own.source_language)
    return replace(given, rows=given.rows.model_copy(update={"sources": own.rows.sources}))
