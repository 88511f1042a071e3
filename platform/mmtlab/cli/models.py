"""The commands that take a model."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import mmtlab
from mmtlab.cli.common import Guidance, Json, Result, Tokenized, TrustCode, WorkspaceOption, answer

if TYPE_CHECKING:
    from mmtlab.translator import Best


def translate(
    models: Annotated[
        list[str],
        Argument(metavar="MODEL...", help="A model folder, or a run's folder or name; several make an ensemble."),
    ],
    input: Annotated[Path | None, Option(metavar="FILE", help="One sentence a line. Default: stdin.")] = None,
    images: Annotated[Path | None, Option(metavar="LIST", help="One image path a line.")] = None,
    drawn_images: Annotated[Path | None, Option(metavar="LIST", help="One drawn image's path a line.")] = None,
    draw: Annotated[bool, Option("--draw", help="Draw each sentence with the model's generator.")] = False,
    features: Annotated[Path | None, Option(metavar="FILE", help="Ready features, one row a line.")] = None,
    tokenized: Tokenized = False,
    beam: Annotated[int | None, Option(min=1, help="Default: the job's.")] = None,
    length_penalty: Annotated[
        float | None, Option(help="Higher values favour longer translations. Default: the job's.")
    ] = None,
    n_best: Annotated[int, Option(min=1, help="Print this many for each line, as: line, score, text.")] = 1,
    prune: Annotated[
        float | None, Option(metavar="NATS", help="For speed, give up hypotheses this far behind the best. Try 2.")
    ] = None,
    guidance: Guidance = None,
    recase: Annotated[bool, Option("--recase", help="Restore the capitals of a lower-cased model.")] = False,
    recase_from: Annotated[Path | None, Option(metavar="FILE", help="Do so as this cased text has them.")] = None,
    targets: Annotated[
        Path | None, Option(metavar="FILE", help="Do not translate: print the log-probability of each of these lines.")
    ] = None,
    trust_code: TrustCode = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Translate: one line out for each line in, as the lines arrive."""
    from tqdm import tqdm

    def batches() -> Iterator[list["Best"]]:
        from mmtlab.corpus.stream import Input

        source = Input(None if str(input) == "-" else input, images, drawn_images, targets)  # before torch loads

        from mmtlab.model.kernels import keep_freed_memory
        from mmtlab.translator import Options

        options = Options(n_best, tokenized, beam, length_penalty, guidance, recase_from or recase, prune)
        keep_freed_memory()
        return mmtlab.load(*models, workspace=workspace, trust_code=trust_code).stream(source, options, draw, features)

    def whole() -> Result:
        found = [best for batch in batches() for best in batch]
        if targets:
            return {"log_probs": [best[0][1] for best in found]}
        lists = [[{"text": text, "score": score} for text, score in best] for best in found]
        return {"translations": [best[0][0] for best in found], **({"n_best": lists} if n_best > 1 else {})}

    if as_json:
        answer(whole, as_json, str)
        return
    stdout, numbers = sys.stdout, count(1)
    with redirect_stdout(sys.stderr):  # whatever libraries print
        for batch in batches():
            if targets:
                text = "".join(f"{best[0][1]:.4f}\n" for best in batch)
            else:
                text = "".join(_printed(next(numbers), best, n_best) for best in batch)
            tqdm.write(text, file=stdout, end="")  # around the progress bar, where both go to a terminal
            stdout.flush()


def _printed(number: int, best: "Best", n_best: int) -> str:
    if n_best == 1:
        return f"{best[0][0]}\n"
    return "".join(f"{number}\t{score:.4f}\t{text}\n" for text, score in best)


def register(
    model: Annotated[str, Argument(metavar="MODEL", help="A model folder, or a run's folder or name.")],
    name: Annotated[str, Option(help="Its name in the registry.")],
    trust_code: TrustCode = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Put a model into MLflow's registry, for `mlflow models serve`."""

    def work() -> Result:
        from mmtlab.errors import InputError, redact
        from mmtlab.tracking.registry import register
        from mmtlab.tracking.store import Store
        from mmtlab.workspace import Workspace

        store = Store.of(Workspace.at(workspace))
        folder, *others = mmtlab.load(model, workspace=workspace, trust_code=trust_code).folders
        if others:
            raise InputError(f"'{model}' stands for {1 + len(others)} seeds. Name one, such as {folder.parent.name}.")
        return {"uri": register(folder, name, store, trust_code), "tracking_uri": redact(store.uri)}

    def command(result: Result) -> str:
        serve = f"mlflow models serve -m {shlex.quote(result['uri'])} --env-manager local"
        return f"Serve it with:\n  MLFLOW_TRACKING_URI={shlex.quote(result['tracking_uri'])} {serve}\n"

    answer(work, as_json, command)
