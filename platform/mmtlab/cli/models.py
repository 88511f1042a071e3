"""The commands that take a model."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mmtlab
from mmtlab.cli.common import Json, Result, Tokenized, TrustCode, WorkspaceOption, answer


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
    trust_code: TrustCode = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Translate: one line out for each line in."""

    def work() -> Result:
        from mmtlab.corpus.rows import read_image_list
        from mmtlab.corpus.text import lines_of, read_lines

        sentences = read_lines(input) if input and str(input) != "-" else lines_of(sys.stdin.buffer, "stdin")
        real, drawn = (read_image_list(listing, sentences) if listing else None for listing in (images, drawn_images))
        found = mmtlab.load(*models, workspace=workspace, trust_code=trust_code).n_best(
            sentences,
            real,
            n=n_best,
            drawn=drawn,
            draw=draw,
            features=features,
            tokenized=tokenized,
            beam=beam,
            length_penalty=length_penalty,
        )
        lists = [[{"text": text, "score": score} for text, score in best] for best in found]
        return {"translations": [best[0][0] for best in found], **({"n_best": lists} if n_best > 1 else {})}

    def lines(result: Result) -> str:
        if n_best == 1:
            return "".join(f"{line}\n" for line in result["translations"])
        return "".join(
            f"{n}\t{one['score']:.4f}\t{one['text']}\n" for n, best in enumerate(result["n_best"], 1) for one in best
        )

    answer(work, as_json, lines)


def register(
    model: Annotated[str, Argument(metavar="MODEL", help="A model folder, or a run's folder or name.")],
    name: Annotated[str, Option(help="Its name in the registry.")],
    trust_code: TrustCode = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Put a model into MLflow's registry, for `mlflow models serve`."""

    def work() -> Result:
        from mmtlab.errors import redact
        from mmtlab.tracking.registry import register
        from mmtlab.tracking.store import Store
        from mmtlab.workspace import Workspace

        store = Store.of(Workspace.at(workspace))
        folder = mmtlab.load(model, workspace=workspace, trust_code=trust_code).folders[0]
        return {"uri": register(folder, name, store, trust_code), "tracking_uri": redact(store.uri)}

    def command(result: Result) -> str:
        serve = f"mlflow models serve -m {shlex.quote(result['uri'])} --env-manager local"
        return f"Serve it with:\n  MLFLOW_TRACKING_URI={shlex.quote(result['tracking_uri'])} {serve}\n"

    answer(work, as_json, command)
