"""A comparison as tables, for the terminal, Markdown, LaTeX and CSV."""

import csv
import io
import re
from typing import Any, NamedTuple

from mmtlab.terminal import text_table

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def spread(score: dict[str, Any] | None) -> str:
    if score is None:
        return ""
    return f"{score['mean']:.2f}" + ("" if score["std"] is None else f" ± {score['std']:.2f}")


def tables_of(comparison: dict[str, Any]) -> list[Table]:
    systems, splits, tables = comparison["systems"], comparison["splits"], []
    for split in splits:
        metrics = list(dict.fromkeys(metric for system in systems for metric in system["scores"][split]))
        probes = list(dict.fromkeys(probe for system in systems for probe in system["probes"][split]))
        published = ["published"] * any(split in system["published"] for system in systems)
        rows = [
            [
                system["name"],
                str(len(system["seeds"])),
                *(spread(system["scores"][split].get(metric)) for metric in metrics),
                *(spread(system["probes"][split].get(probe, {}).get("bleu")) for probe in probes),
                *(f"{system['published'][split]:.2f}" if split in system["published"] else "" for _ in published),
            ]
            for system in systems
        ]
        header = [
            name.replace("_", " ")
            for name in ("system", "seeds", *metrics, *(f"bleu, {p}" for p in probes), *published)
        ]
        tables.append(Table(f"Scores on {split}", header, rows))
    if tests := comparison["tests"]:
        rows = [
            [
                t["system"],
                t["against"],
                t["split"],
                f"{t['delta']:+.2f}",
                f"{t['p_holm']:.2g}",
                "yes" if t["significant"] else "no",
            ]
            for t in tests
        ]
        tables.append(Table("Significance", ["system", "against", "on", "BLEU gain", "p (Holm)", "significant"], rows))
    if differences := comparison["differences"]:
        names = [system["name"] for system in systems]
        rows = [[key, *(str(values.get(name, "")) for name in names)] for key, values in differences.items()]
        tables.append(Table("Settings that differ", ["setting", *names], rows))
    return tables


def remarks_of(comparison: dict[str, Any]) -> list[str]:
    verdicts = [f"{name}: {v['sentence']} {v['detail']}" for name, v in comparison["verdicts"].items()]
    return [f"BLEU signature: {comparison['signature']}", *comparison["notes"], *verdicts]


def render(tables: list[Table], remarks: list[str], form: str) -> str:
    return {"text": _text, "markdown": _markdown, "latex": _latex, "csv": _csv}[form](tables, remarks)


def _text(tables: list[Table], remarks: list[str]) -> str:
    return "".join(text_table(*table) for table in tables) + "\n".join(remarks)


def _markdown(tables: list[Table], remarks: list[str]) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"([\\|*`<>\[\]&]|\b_|_\b)", r"\\\1", cell)

    blocks = []
    for title, header, rows in tables:
        lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
        blocks.append("\n".join([f"### {escaped(title)}", "", *lines]))
    return "\n\n".join([*blocks, *map(escaped, remarks)])


def _latex(tables: list[Table], remarks: list[str]) -> str:
    def line(row: list[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(LATEX)) for cell in row) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}"]
    for title, header, rows in tables:
        lines += [
            f"% {title}",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            r"\toprule",
            line(header),
            r"\midrule",
        ]
        lines += [*map(line, rows), r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join([*lines, *(f"% {' '.join(remark.split())}" for remark in remarks)])


def _csv(tables: list[Table], remarks: list[str]) -> str:
    """One value a row, so that all the tables fit one sheet."""

    def inert(cell: str) -> str:  # a spreadsheet would run these as formulas
        return f"'{cell}" if re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"[+-][\d.]+", cell) else cell

    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["table", "row", "column", "value", "spread"])
    for title, header, rows in tables:
        keys = 3 if title == "Significance" else 1
        for row in rows:
            for column, cell in zip(header[keys:], row[keys:], strict=True):
                if cell:
                    writer.writerow(map(inert, [title, " / ".join(row[:keys]), column, *cell.partition(" ± ")[::2]]))
    writer.writerows(["Remarks", "", "", inert(remark), ""] for remark in remarks)
    return out.getvalue().rstrip("\n")
