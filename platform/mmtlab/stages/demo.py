"""`mmtlab demo`: the toy corpus and a job for it, written into the workspace."""

from pathlib import Path

from mmtlab.errors import InputError
from mmtlab.files import write_text
from mmtlab.workspace import Workspace


def write_demo(workspace: Workspace) -> Path:
    """Returns the job file. One that the user has edited is left as it is."""
    if workspace.remote:
        raise InputError("The demo needs a folder as its workspace.")
    folder = workspace.root / "demo"
    with workspace.lock("demo"):
        if not all((folder / part).exists() for part in ("corpus", "clip")):
            from mmtlab.corpus.toy import write_toy_corpus
            from mmtlab.vision.toy_clip import train_toy_clip

            write_toy_corpus(folder / "corpus")
            train_toy_clip(folder / "clip")
        if not (folder / "demo.yaml").exists():
            write_text(folder / "demo.yaml", Path(__file__).with_name("demo.yaml").read_text(encoding="utf-8"))
    return folder / "demo.yaml"
