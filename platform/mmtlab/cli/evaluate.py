"""The command that scores a model on new rows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import mmtlab
from mmtlab.cli import texts
from mmtlab.cli.common import Guidance, Json, TrustCode, WorkspaceOption, answer

if TYPE_CHECKING:
    from mmtlab.commands.evaluate import Evaluated


def evaluate(
    models: Annotated[
        list[str],
        Argument(metavar="MODEL...", help="A model folder, or a run's folder or name; several make an ensemble."),
    ],
    test: Annotated[Path, Option(metavar="FILE", help="A table with the columns source, target and image.")],
    images: Annotated[
        list[Path] | None, Option(metavar="DIR", help="A folder of images. Default: the table's, and the run's.")
    ] = None,
    columns: Annotated[str, Option(metavar="MAP", help="As data.columns, such as '{source: en, target: de}'.")] = "{}",
    tsv_quotes: Annotated[Literal["text", "spreadsheet"] | None, Option(help="As data.tsv_quotes.")] = None,
    features: Annotated[Path | None, Option(metavar="FILE", help="Ready features, one for each row.")] = None,
    draw: Annotated[bool, Option("--draw", help="Draw each sentence with the model's generator.")] = False,
    beam: Annotated[int | None, Option(min=1, help="Default: the job's.")] = None,
    length_penalty: Annotated[float | None, Option(help="Default: the job's.")] = None,
    guidance: Guidance = None,
    metrics: Annotated[str, Option(help="Any of bleu, chrf, ter, meteor_nltk, meteor_15, comet.")] = "bleu,chrf",
    tokenizer: Annotated[str | None, Option(help="BLEU's tokeniser. Default: the language's.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write the translations here.")] = None,
    trust_code: TrustCode = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Score a model on new rows. It needs no training data."""

    def work() -> "Evaluated":
        from mmtlab.commands.evaluate import Request, evaluate
        from mmtlab.job.data import Columns
        from mmtlab.job.load import validated
        from mmtlab.job.syntax import parse

        request = Request(
            table=test,
            columns=validated(Columns, parse(columns, "--columns", Path.cwd()), "--columns"),
            tsv_quotes=tsv_quotes,
            image_folders=images or [],
            features=features,
            draw=draw,
            beam=beam,
            length_penalty=length_penalty,
            guidance=guidance,
            metrics=metrics.lower().replace(",", " ").split(),
            tokenizer=tokenizer,
            output=output,
        )
        return evaluate(mmtlab.load(*models, workspace=workspace, trust_code=trust_code), request)

    answer(work, as_json, _text)


def _text(result: "Evaluated") -> str:
    ((name, scores),) = result.scores.items()
    signatures = scores["signatures"]
    assert isinstance(signatures, dict)
    rows = [{"metric": key, "score": f"{scores[key]:.2f}", "signature": text} for key, text in signatures.items()]
    rows += [{"metric": f"bleu, {key}", "score": f"{one['bleu']:.2f}"} for key, one in result.probes[name].items()]
    return texts.table(f"Scores on {name} ({scores['rows']} rows)", rows) + texts.lines(result.notes)
