"""The commands that look at results."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mmtlab.cli.common import Json, Result, Tokenized, WorkspaceOption, answer


def score(
    hyp: Annotated[Path, Option(metavar="FILE", help="Translations, one a line.")],
    ref: Annotated[Path, Option(metavar="FILE", help="References, one a line.")],
    lang: Annotated[str, Option(help="The target language's code.")],
    src: Annotated[Path | None, Option(metavar="FILE", help="Sources, for COMET.")] = None,
    metrics: Annotated[str, Option(help="Any of bleu, chrf, ter, meteor_nltk, meteor_15, comet.")] = "bleu,chrf,ter",
    tokenized: Tokenized = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Score any system's output."""

    def work() -> Result:
        from mmtlab.corpus.text import in_step, read_lines
        from mmtlab.evaluation.metrics import Scorer

        scorer, names = Scorer(lang.lower(), tokenized), metrics.lower().replace(",", " ").split()
        scorer.require(names)
        lines = in_step({path: read_lines(path) for path in (hyp, ref, src) if path})
        return scorer(lines[hyp], lines[ref], names, lines[src] if src else None)

    answer(
        work, as_json, lambda r: "".join(f"{name:12}{r[name]:6.2f}  {sign}\n" for name, sign in r["signatures"].items())
    )


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Run folders, or output files as FILE or NAME=FILE.")],
    form: Annotated[Literal["text", "markdown", "latex", "csv"], Option("--format")] = "text",
    split: Annotated[str | None, Option(help="Compare on this set alone.")] = None,
    ref: Annotated[Path | None, Option(metavar="FILE", help="References, where there are only files.")] = None,
    lang: Annotated[str | None, Option(help="Their language's code.")] = None,
    tokenized: Tokenized = False,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Compare runs over seeds, test significance, and write the HTML report."""

    def work() -> Result:
        from mmtlab.commands.compare import report
        from mmtlab.evaluation.metrics import Scorer
        from mmtlab.reports.systems import read_outputs
        from mmtlab.tracking.store import Store
        from mmtlab.tracking.tracker import Tracker
        from mmtlab.workspace import Workspace

        place = Workspace.of_runs(runs, workspace)
        outputs = read_outputs(runs, split, ref, Scorer(lang, tokenized) if lang else None)
        tracked = "MLFLOW_TRACKING_URI" in os.environ or (place.root / "mlflow.db").exists()
        with Tracker(place, Store.of(place) if tracked else None, "reports") as tracker:
            result = report(outputs, tracker)
        print(f"Report: {result['report']}", file=sys.stderr)
        return result["comparison"] | {"report": result["report"]}

    answer(work, as_json, lambda comparison: _rendered(comparison, form))


def _rendered(comparison: Result, form: str) -> str:
    from mmtlab.reports.tables import remarks_of, render, tables_of

    return render(tables_of(comparison), remarks_of(comparison), form) + "\n"


def setup_comet(workspace: WorkspaceOption = None, as_json: Json = False) -> None:
    """Install COMET in an environment of its own."""
    from mmtlab.evaluation.comet import set_up

    answer(lambda: {"environment": str(set_up())}, as_json, lambda r: f"COMET is ready in {r['environment']}.\n")
