"""TSV and CSV as rows of cells. The csv module parses; this decides which quotes it should heed."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from mmtlab.corpus.text import MAX_LINE_BYTES
from mmtlab.errors import InputError

SEPARATORS = "\t,;"
QUOTED_TSV_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]++|"")*+"(?![^\t\n])')

Grid = list[tuple[int, list[str]]]  # each row's first line, and its cells


def glance(lines: list[str], separator: str) -> Grid:
    """Each line's cells on its own, whatever is wrong with its quotes: enough to find a header."""
    csv.field_size_limit(MAX_LINE_BYTES)
    readers = (csv.reader([line.replace("\r", " ")], delimiter=separator, skipinitialspace=True) for line in lines)
    return [(number, next(reader)) for number, reader in enumerate(readers, 1)]


def read_grid(path: Path, lines: list[str], first: int, separator: str, quotes: str | None) -> Grid:
    """The rows from line number `first` on. `quotes` is data.tsv_quotes."""
    lines = [line.replace("\r", " ") for line in lines[first - 1 :]]
    if separator == "\t" and (quotes == "text" if quotes else _quotes_are_text(path, lines, first)):
        return [(number, line.split("\t")) for number, line in enumerate(lines, first)]
    grid = list(_parsed(path, lines, first, separator))
    for number, cells in grid:
        if quotes != "spreadsheet" and _may_be_several_rows(cells, separator):
            raise InputError(
                f"{path}, line {number}: an unmatched quote seems to join this row to the next. Close it, "
                "or if the cell does hold a line break, set data.tsv_quotes to spreadsheet."
            )
    return grid


def _parsed(path: Path, lines: list[str], first: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, strict=True, skipinitialspace=True)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error:
        raise InputError(f'{path}, line {number}: an unmatched quote. Inside a quoted cell, write " as "".') from None


def _may_be_several_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell's first line has the separators to finish its row, and its last those to begin another."""
    return any(
        lines[0].count(separator) >= len(cells) - 1 - place and lines[-1].count(separator) == place
        for place, cell in enumerate(cells)
        if len(lines := cell.split("\n")) > 1
    )


def _quotes_are_text(path: Path, lines: list[str], first: int) -> bool:
    """Scripts write a TSV cell as it is, and spreadsheets wrap some cells in quotes. Refuse to guess."""
    text = "\n".join(lines)
    quoted = QUOTED_TSV_CELL.findall(text)
    if not quoted or '"' in QUOTED_TSV_CELL.sub("", text):
        return True
    if any("\t" in cell or "\n" in cell for cell in quoted):
        if not _rows_are_even(text):
            return False
        if not _rows_are_even(QUOTED_TSV_CELL.sub("cell", text)):
            return True
    elif any('""' in cell for cell in quoted) or all(cell.startswith('"') for cell in lines[0].split("\t")):
        return False
    number = first + text.count("\n", 0, text.index(quoted[0]))
    raise InputError(
        f"{path}, line {number}: the quotes in {quoted[0][:60]!r} may be text, or added by a spreadsheet. "
        "Set data.tsv_quotes to text or to spreadsheet."
    )


def _rows_are_even(text: str) -> bool:
    """Whether every line of a TSV that is not blank has as many cells as the others."""
    return len({line.count("\t") for line in text.split("\n") if line.strip()}) == 1
