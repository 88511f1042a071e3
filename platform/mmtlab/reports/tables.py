"""A comparison as tables, for the terminal, Markdown and CSV."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from mmtlab.reports.comparison import Comparison, Test
from mmtlab.reports.labels import METRICS
from mmtlab.reports.latex import paper_table
from mmtlab.terminal import text_table


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    keys: int = 1  # the columns that name a row


def rendered(comparison: Comparison, form: str) -> str:
    if form == "latex":
        return paper_table(comparison, remarks_of(comparison))
    return render(tables_of(comparison), remarks_of(comparison), form)


def tables_of(comparison: Comparison) -> list[Table]:
    tables = [_scores(comparison, split) for split in comparison.splits]
    of_verdicts = [test for test in comparison.tests if test.family.startswith("verdict")]
    between = [test for test in comparison.tests if test not in of_verdicts]
    for title, tests in (("Tests behind the verdicts", of_verdicts), ("Significance", between)):
        if tests:
            tables.append(_tests(title, tests, comparison.metric))
    if comparison.differences:
        names = [system.name for system in comparison.systems]
        rows = [[key, *(str(values.get(name, "")) for name in names)] for key, values in comparison.differences.items()]
        tables.append(Table("Settings that differ", ["setting", *names], rows))
    return tables


def remarks_of(comparison: Comparison) -> list[str]:
    signatures = [
        f"{METRICS[metric]} signature: {signature}"
        for metric, signature in comparison.signatures.items()
        if metric == "bleu" or metric in comparison.metrics
    ]
    return [*signatures, *comparison.notes, *(f"{name}: {verdict}" for name, verdict in comparison.verdicts.items())]


def _scores(comparison: Comparison, split: str) -> Table:
    systems = comparison.systems
    columns = {"system": [system.name for system in systems], "seeds": [str(len(system.seeds)) for system in systems]}
    for metric in comparison.metrics:
        columns[metric] = [str(system.scores[split].get(metric, "")) for system in systems]
        if metric == comparison.metric:
            columns["95% interval"] = ["{:.2f} to {:.2f}".format(*system.intervals[split]) for system in systems]
    for probe in dict.fromkeys(probe for system in systems for probe in system.probes[split]):
        columns[f"bleu, {probe}"] = [str(system.probes[split].get(probe, {}).get("bleu", "")) for system in systems]
    columns["published"] = [f"{system.published[split]:.2f}" if split in system.published else "" for system in systems]
    filled = {name.replace("_", " "): cells for name, cells in columns.items() if any(cells)}
    return Table(f"Scores on {split}", list(filled), [list(row) for row in zip(*filled.values(), strict=True)])


def _tests(title: str, tests: Sequence[Test], metric: str) -> Table:
    def row(test: Test) -> list[str]:
        names = [test.system, test.against, test.split]
        gain = [str(test.rows), f"{test.delta:+z.2f}"]
        if test.lacks:  # its interval and p-value would leave out the luck that it cannot measure
            return [*names, *gain, "", "", {"seeds": "needs more seeds", "rows": "needs more rows"}[test.lacks]]
        interval = "{:+z.2f} to {:+z.2f}".format(*test.interval)
        return [*names, *gain, interval, f"{test.p_holm:.2g}", "yes" if test.significant else "no"]

    header = ["system", "against", "on", "rows", f"{METRICS[metric]} gain", "95% interval", "p (Holm)", "significant"]
    return Table(title, header, list(map(row, tests)), keys=3)


def render(tables: list[Table], remarks: list[str], form: str) -> str:
    return {"text": _text, "markdown": _markdown, "csv": _csv}[form](tables, remarks)


def inert(cell: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{cell}" if re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"[+-][\d.]+", cell) else cell


def _text(tables: list[Table], remarks: list[str]) -> str:
    return "".join(text_table(table.title, table.header, table.rows) for table in tables) + "\n".join(remarks)


def _markdown(tables: list[Table], remarks: list[str]) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"([\\|*`<>\[\]&]|\b_|_\b)", r"\\\1", cell)

    blocks = []
    for title, header, rows, _ in tables:
        lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
        blocks.append("\n".join([f"### {escaped(title)}", "", *lines]))
    return "\n\n".join([*blocks, *map(escaped, remarks)])


def _csv(tables: list[Table], remarks: list[str]) -> str:
    """One value a row, so that all the tables fit one sheet."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["table", "row", "column", "value", "spread"])
    for title, header, rows, keys in tables:
        for row in rows:
            name = " / ".join(row[:keys])
            for column, cell in zip(header[keys:], row[keys:], strict=True):
                if cell and column == "95% interval":
                    for end, value in zip(("low", "high"), cell.split(" to "), strict=True):
                        writer.writerow(map(inert, [title, name, f"{column}, {end}", value, ""]))
                elif cell:
                    value, _, spread = cell.partition(" ± ")
                    writer.writerow(map(inert, [title, name, column, value, spread]))
    writer.writerows(["Remarks", "", "", inert(remark), ""] for remark in remarks)
    return out.getvalue().rstrip("\n")
