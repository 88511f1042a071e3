"""The commands that take a job."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtlab.cli import texts
from mmtlab.cli.common import Inline, JobFile, Json, Overrides, WorkspaceOption, answer


def demo(
    overrides: Overrides = None, inline: Inline = False, workspace: WorkspaceOption = None, as_json: Json = False
) -> None:
    """Run the whole pipeline on a toy corpus, with no downloads."""

    from mmtlab.commands.demo import demo
    from mmtlab.workspace import Workspace

    answer(lambda: demo(Workspace.at(workspace), overrides or [], inline), as_json, texts.demo)


def check(
    job: JobFile,
    overrides: Overrides = None,
    preview: Annotated[bool, Option("--preview", help="Draw eight images, and project the total time.")] = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Validate a job, its data and its resources, rehearse one step, and list the work still to do."""

    from mmtlab.commands.check import check
    from mmtlab.job.load import load_jobs
    from mmtlab.workspace import Workspace

    answer(lambda: check(load_jobs(job, overrides or []), Workspace.at(workspace), preview), as_json, texts.check)


def run(
    job: JobFile,
    overrides: Overrides = None,
    until: Annotated[str, Option(metavar="STAGE", help="Stop after prepare, imagine, extract or train.")] = "evaluate",
    inline: Inline = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Prepare, imagine, extract, train and evaluate. Finished work is reused."""
    from mmtlab.commands.run import run_jobs
    from mmtlab.job.load import load_jobs
    from mmtlab.workspace import Workspace

    jobs = load_jobs(job, overrides or [])
    answer(lambda: run_jobs(jobs, Workspace.at(workspace), until, inline), as_json, texts.run)


def sweep(
    job: JobFile,
    space: Annotated[Path, Argument(metavar="SPACE", help="A YAML search space.")],
    overrides: Overrides = None,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Tune a job with Ray Tune. sweep.trials=N sets the budget."""

    from mmtlab.commands.sweep import sweep
    from mmtlab.workspace import Workspace

    answer(lambda: sweep(job, space, overrides or [], Workspace.at(workspace)), as_json, texts.sweep)


def fetch(
    corpus: Annotated[str, Argument(help="multi30k, 3am, commute or ambigcaps.")],
    to: Annotated[
        Path | None, Option(metavar="DIR", help="Default: ~/data/CORPUS, where the shipped jobs look.")
    ] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="A copy of the corpus's repository.")] = None,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Download a corpus's public files, and say where to ask for the rest."""
    from mmtlab.corpus.fetch import fetch

    folder = (to or Path("~/data", corpus.lower())).expanduser().resolve()
    answer(
        lambda: fetch(corpus.lower(), folder, mirror),
        as_json,
        lambda result: f"{len(result.downloaded)} file(s) downloaded to {result.dir}.\n{result.next}\n",
    )
