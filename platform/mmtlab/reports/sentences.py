"""Each sentence's own scores, as a file."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from mmtlab.evaluation.metrics import METRICS
from mmtlab.files import write_text
from mmtlab.reports.comparison import Comparison
from mmtlab.reports.outputs import Output
from mmtlab.reports.systems import System
from mmtlab.reports.tables import inert


def write_sentences(path: Path, systems: Sequence[System], comparison: Comparison) -> None:
    """A row for each system, seed, split and sentence: CSV, or tab-separated if the name ends in .tsv."""
    metrics = [metric for metric in comparison.metrics if metric in METRICS]
    systems[0].first.scorer.require(metrics)
    out = io.StringIO()
    writer = csv.writer(out, delimiter="\t" if path.suffix == ".tsv" else ",", lineterminator="\n")
    writer.writerow(["system", "seed", "split", "row", "seen", *metrics, "source", "reference", "hypothesis"])
    for system in systems:
        for output in system.outputs:
            for split in comparison.splits:
                writer.writerows([inert(system.name), *row] for row in _rows(output, split, metrics))
    write_text(path, out.getvalue())


def _rows(output: Output, split: str, metrics: Sequence[str]) -> list[list[object]]:
    rows = output.splits[split].rows
    inputs = rows.hypotheses, rows.all_references, rows.sources or None, output.source_language
    scores = [output.scorer.sentence_scores(metric, *inputs) for metric in metrics]
    blanks = [""] * len(rows.ids)
    seen = [int(flag) for flag in rows.seen] if rows.seen else blanks
    texts = [rows.sources or blanks, rows.references, rows.hypotheses]
    return [
        [
            output.seed,
            split,
            line,
            seen[index],
            *(f"{column[index]:.4f}" for column in scores),
            *(inert(column[index]) for column in texts),
        ]
        for index, line in enumerate(rows.ids)
    ]
