"""The commands that take a job."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mmtlab
from mmtlab.cli import texts
from mmtlab.cli.common import Inline, JobFile, Json, Overrides, Result, WorkspaceOption, answer


def demo(
    overrides: Overrides = None, inline: Inline = False, workspace: WorkspaceOption = None, as_json: Json = False
) -> None:
    """Run the whole pipeline on a toy corpus, with no downloads."""

    def work() -> Result:
        from mmtlab.stages.demo import write_demo
        from mmtlab.workspace import Workspace

        job = write_demo(Workspace.at(workspace))
        return mmtlab.run(job, overrides or [], workspace=workspace, inline=inline) | {"job": str(job)}

    answer(work, as_json, texts.demo)


def check(
    job: JobFile,
    overrides: Overrides = None,
    preview: Annotated[bool, Option("--preview", help="Draw eight images, and project the total time.")] = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Validate a job, its data and its resources; list the work still to do."""

    def work() -> Result:
        from mmtlab.job.load import load_jobs
        from mmtlab.stages.check import check
        from mmtlab.workspace import Workspace

        return check(load_jobs(job, overrides or []), Workspace.at(workspace), preview)

    answer(work, as_json, texts.check)


def run(
    job: JobFile,
    overrides: Overrides = None,
    until: Annotated[str, Option(metavar="STAGE", help="Stop after prepare, imagine, extract or train.")] = "evaluate",
    inline: Inline = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Prepare, imagine, extract, train and evaluate. Finished work is reused."""
    answer(
        lambda: mmtlab.run(job, overrides or [], workspace=workspace, until=until, inline=inline), as_json, texts.run
    )


def sweep(
    job: JobFile,
    space: Annotated[Path, Argument(metavar="SPACE", help="A YAML search space.")],
    overrides: Overrides = None,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Tune a job with Ray Tune. sweep.trials=N sets the budget."""

    def work() -> Result:
        from mmtlab.stages.sweep import Sweeper
        from mmtlab.workspace import Workspace

        return Sweeper(job, space, overrides or [], Workspace.at(workspace)).run()

    answer(work, as_json, texts.sweep)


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
        lambda r: f"{len(r['downloaded'])} file(s) downloaded to {r['dir']}.\n{r['next']}\n",
    )
