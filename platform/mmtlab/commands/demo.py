"""`mmtlab demo`: the toy corpus and a job for it, written into the workspace."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from mmtlab.commands.run import JobResult, run_jobs
from mmtlab.errors import InputError
from mmtlab.files import write_text
from mmtlab.job.load import load_jobs
from mmtlab.workspace import Workspace


def demo(workspace: Workspace, overrides: Sequence[str], inline: bool) -> JobResult:
    job = write_demo(workspace)
    return run_jobs(load_jobs(job, overrides), workspace, inline=inline).model_copy(update={"job": str(job)})


def write_demo(workspace: Workspace) -> Path:
    """Returns the job file. One that the user has edited is left as it is."""
    if workspace.remote:
        raise InputError("The demo needs a folder as its workspace.")
    folder = workspace.root / "demo"
    with workspace.lock("demo"):
        if not all((folder / part).exists() for part in ("corpus", "clip")):
            from mmtlab.toy.clip import train_toy_clip
            from mmtlab.toy.corpus import write_toy_corpus

            write_toy_corpus(folder / "corpus")
            train_toy_clip(folder / "clip")
        if not (folder / "demo.yaml").exists():
            write_text(folder / "demo.yaml", files("mmtlab.toy").joinpath("demo.yaml").read_text(encoding="utf-8"))
    return folder / "demo.yaml"
