"""The commands that look after a workspace."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from mmtlab.cli import texts
from mmtlab.cli.common import Json, WorkspaceOption, answer

if TYPE_CHECKING:
    from mmtlab.commands.clean import Cleaning


def list_(workspace: WorkspaceOption = None, as_json: Json = False) -> None:
    """List the workspace's runs, sweeps and stores: state, scores and size."""
    from mmtlab.commands.listing import listing
    from mmtlab.workspace import Workspace

    answer(lambda: listing(Workspace.at(workspace)), as_json, texts.listing)


def clean(
    features: Annotated[bool, Option("--features", help="Also the image features; a job encodes them again.")] = False,
    trials: Annotated[bool, Option("--trials", help="Also the models of sweeps' losing trials.")] = False,
    images: Annotated[bool, Option("--images", help="Also the drawn images, which may take days to draw.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Free disk: logs, unfinished writes and spent checkpoints. It says what it would delete, and asks."""
    from mmtlab.commands.clean import clean
    from mmtlab.workspace import Workspace

    def agree(proposal: "Cleaning") -> bool:
        print(texts.proposal(proposal), file=sys.stderr)
        if yes:
            return True
        print("Delete these? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    also = [name for name, asked in (("features", features), ("trials", trials), ("images", images)) if asked]
    answer(lambda: clean(Workspace.at(workspace), also, agree), as_json, texts.cleaning)


def ui(port: int = 5000, workspace: WorkspaceOption = None, as_json: Json = False) -> None:
    """Open the workspace's MLflow, on loopback."""
    from mmtlab.commands.ui import ui_command
    from mmtlab.workspace import Workspace

    command, url = ui_command(Workspace.at(workspace), port), f"http://127.0.0.1:{port}"
    answer(lambda: {"url": url}, as_json, lambda _: f"MLflow is starting at {url}. Stop it with Ctrl-C.\n")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.execve(command[0], command, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ})
