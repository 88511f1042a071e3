"""The options that every command takes, and the one way that a command prints."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

WorkspaceOption = Annotated[
    str | None,
    Option("--workspace", metavar="DIR", help="A folder or s3:// URL. Default: MMTLAB_WORKSPACE, or ./workspace."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout, and nothing else.")]
JobFile = Annotated[Path, Argument(metavar="JOB", help="A YAML job file.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as train.lr=0.003.")
]
Inline = Annotated[bool, Option("--inline", help="Run every stage in this process, without Ray.")]
Guidance = Annotated[
    float | None, Option(help="Above 1, the image counts for more than the text path. Default: the job's.")
]
Tokenized = Annotated[bool, Option("--tokenized", help="The text is already lower-cased and tokenised.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the Python code that a model folder names.")]

Result = dict[str, Any]


def answer[Outcome](work: Callable[[], Outcome], as_json: bool, text: Callable[[Outcome], str]) -> None:
    """Do the work with stdout kept clear of what libraries print, then print its result: typed, or plain data."""
    with redirect_stdout(sys.stderr):
        result = work()
    if as_json:
        sys.stdout.write(json.dumps(result, ensure_ascii=False, default=lambda typed: typed.plain()) + "\n")
    else:
        sys.stdout.write(text(result))
    sys.stdout.flush()
