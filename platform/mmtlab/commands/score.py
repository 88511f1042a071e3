"""`mmtlab score`: any system's output against one or more references."""

from collections.abc import Sequence
from pathlib import Path

from mmtlab.corpus.forms import in_form
from mmtlab.corpus.text import in_step, read_lines
from mmtlab.evaluation.metrics import Scorer
from mmtlab.stored import Stored


class FileScores(Stored):
    scores: dict[str, float]
    signatures: dict[str, str]

    def plain(self) -> dict[str, object]:
        return {**self.scores, "signature": self.signatures["bleu"], "signatures": self.signatures}


def score_files(
    hypotheses: Path,
    references: Sequence[Path],
    scorer: Scorer,
    metrics: Sequence[str],
    sources: Path | None = None,
    source_language: str = "en",
) -> FileScores:
    scorer.require(metrics)
    lines = in_step({path: read_lines(path) for path in (hypotheses, *references, sources) if path})
    columns = [scorer.in_form(lines[path]) for path in references]
    found = scorer(
        scorer.in_form(lines[hypotheses], beside=[line for column in columns for line in column]),
        list(zip(*columns, strict=True)),
        metrics,
        in_form(lines[sources], source_language, scorer.tokenized) if sources else None,
        source_language,
    )
    return FileScores(scores={name: found[name] for name in found["signatures"]}, signatures=found["signatures"])
