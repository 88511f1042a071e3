"""The commands that look at results."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mmtlab.cli.common import Json, Tokenized, WorkspaceOption, answer
from mmtlab.errors import InputError

Sources = Annotated[Path | None, Option("--src", metavar="FILE", help="Sources, for COMET.")]
SourceLanguage = Annotated[str, Option("--src-lang", metavar="CODE", help="Their language, to detokenise them.")]
Tokenizer = Annotated[
    str | None,
    Option(metavar="NAME", help="BLEU's tokeniser: 13a, intl, none, char, zh, ja-mecab or ko-mecab."),
]


def score(
    hyp: Annotated[Path, Option(metavar="FILE", help="Translations, one a line.")],
    ref: Annotated[list[Path], Option(metavar="FILE", help="References, one a line. Repeat it for several.")],
    lang: Annotated[str, Option(help="The target language's code.")],
    src: Sources = None,
    src_lang: SourceLanguage = "en",
    metrics: Annotated[str, Option(help="Any of bleu, chrf, ter, meteor_nltk, meteor_15, comet.")] = "bleu,chrf,ter",
    tokenized: Tokenized = False,
    tokenizer: Tokenizer = None,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Score any system's output."""
    from mmtlab.commands.score import FileScores, score_files
    from mmtlab.evaluation.metrics import Scorer

    def text(result: FileScores) -> str:
        return "".join(f"{name:12}{value:6.2f}  {result.signatures[name]}\n" for name, value in result.scores.items())

    scorer = Scorer(lang, tokenized, tokenizer)
    answer(lambda: score_files(hyp, ref, scorer, _names(metrics), src, src_lang), as_json, text)


def compare(
    runs: Annotated[
        list[str] | None,
        Argument(
            metavar="[RUN]...",
            help="Runs by path or name, a job file with its overrides, or output files as FILE or NAME=FILE. "
            "Default: the whole workspace.",
        ),
    ] = None,
    form: Annotated[Literal["text", "markdown", "latex", "csv"], Option("--format")] = "text",
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="Test every system against it. Default: the first text-only one.")
    ] = None,
    test_metric: Annotated[
        Literal["bleu", "chrf", "comet", "word_accuracy"], Option(help="What tests and verdicts rest on.")
    ] = "bleu",
    metrics: Annotated[str, Option(help="The metrics to show. Default: all that the runs have.")] = "",
    name: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Show a system under another name.")] = None,
    sentences: Annotated[
        Path | None, Option(metavar="FILE", help="Write each sentence's scores: .csv or .tsv.")
    ] = None,
    split: Annotated[str | None, Option(help="Compare on this set alone.")] = None,
    ref: Annotated[list[Path] | None, Option(metavar="FILE", help="References. Repeat it for several.")] = None,
    lang: Annotated[str | None, Option(help="Their language's code, where there are only files.")] = None,
    src: Sources = None,
    src_lang: SourceLanguage = "en",
    tokenized: Tokenized = False,
    tokenizer: Tokenizer = None,
    workspace: WorkspaceOption = None,
    as_json: Json = False,
) -> None:
    """Compare runs over seeds, test significance, and write the HTML report."""
    from mmtlab.commands.compare import compare_runs
    from mmtlab.commands.selection import Texts
    from mmtlab.reports.compare import Choices
    from mmtlab.reports.comparison import Comparison
    from mmtlab.reports.tables import rendered
    from mmtlab.workspace import Workspace

    def work() -> Comparison:
        texts = Texts(split, ref or (), lang, tokenized, tokenizer, src, src_lang)
        choices = Choices(baseline, test_metric, _names(metrics), _new_names(name or []))
        comparison = compare_runs(runs or [], Workspace.of_runs(runs or [], workspace), texts, choices, sentences)
        print(f"Report: {comparison.report}", file=sys.stderr)
        return comparison

    answer(work, as_json, lambda comparison: rendered(comparison, form) + "\n")


def _names(listed: str) -> list[str]:
    return listed.lower().replace(",", " ").split()


def _new_names(pairs: list[str]) -> dict[str, str]:
    names = {}
    for pair in pairs:
        old, _, new = pair.partition("=")
        if not (old and new.strip()):
            raise InputError(f"--name takes OLD=NEW, such as 'imco=Ours', not '{pair}'.")
        names[old] = new.strip()
    return names


def setup_comet(workspace: WorkspaceOption = None, as_json: Json = False) -> None:
    """Install COMET in an environment of its own."""
    from mmtlab.evaluation.comet import set_up

    answer(lambda: {"environment": str(set_up())}, as_json, lambda r: f"COMET is ready in {r['environment']}.\n")
