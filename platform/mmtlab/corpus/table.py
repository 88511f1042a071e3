"""TSV and CSV tables with the columns source, target and image."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from mmtlab.corpus.text import MAX_LINE_BYTES, read_lines
from mmtlab.errors import InputError

COLUMNS = ("source", "target", "image")
QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_table(path: Path, tsv_quotes: str | None = None) -> list[tuple[str, str, str]]:
    """One (source, target, image) a line. Lines above the header, and lines with no text, are not rows."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet as 'CSV UTF-8'.")
    lines = read_lines(path)
    start, separator, header = _header(path, lines)
    body = [(number, line) for number, line in enumerate(lines[start + 1 :], start + 2) if line.strip()]
    literal = separator == "\t" and _quotes_are_text(path, body, tsv_quotes)
    width = max(index for index, name in enumerate(header) if name) + 1
    places = [header.index(name) if name in header else None for name in COLUMNS]
    rows = []
    for number, cells in _cells(path, body, separator, literal):
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells, but the header has {width}. "
                f"A cell is missing, or one holds a {separator!r} or a line break."
            )
        source, target, image = ("" if place is None else cells[place].strip() for place in places)
        if (source.lower(), target.lower()) == COLUMNS[:2]:
            raise InputError(f"{path}, line {number}: the header stands here again. Delete this line.")
        rows.append((source, target, image))
    return rows


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:50]):
        for separator in "\t,;":
            names = [cell.strip().strip('"').strip().lower() for cell in line.split(separator)]
            if "source" in names and "target" in names:
                if "\r" in line:  # a final LF gets such a file past `read_lines`
                    raise InputError(f"{path} ends its lines with CR alone. Save it with LF or CRLF line ends.")
                if twice := [name for name in COLUMNS if names.count(name) > 1]:
                    raise InputError(f"{path}, line {index + 1}: the column '{twice[0]}' is there twice.")
                return index, separator, names
    raise InputError(f"{path} needs a header line that names the columns source, target and (for images) image.")


def _quotes_are_text(path: Path, body: list[tuple[int, str]], setting: str | None) -> bool:
    """Scripts write a TSV cell as it is, and spreadsheets wrap some cells in quotes. Refuse to guess."""
    if setting:
        return setting == "text"
    cells = [(number, cell) for number, line in body if '"' in line for cell in line.split("\t") if '"' in cell]
    if not cells or not all(QUOTED.fullmatch(cell) for _, cell in cells):
        return True
    if any('""' in cell for _, cell in cells):
        return False
    raise InputError(
        f"{path}, line {cells[0][0]}: the quotes in {cells[0][1][:60]} may be text, or added by a spreadsheet. "
        "Set data.tsv_quotes to text or to spreadsheet."
    )


def _cells(path: Path, body: list[tuple[int, str]], separator: str, literal: bool) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(MAX_LINE_BYTES)
    for number, line in body:
        if literal:
            yield number, line.split(separator)
            continue
        try:
            # A reader for each line, so that an open quote can never swallow the rows below it.
            reader = csv.reader([line.replace("\r", " ")], delimiter=separator, strict=True, skipinitialspace=True)
            yield number, next(reader)
        except csv.Error:
            raise InputError(f"{path}, line {number}: an unmatched quote, or a line break inside a cell.") from None
