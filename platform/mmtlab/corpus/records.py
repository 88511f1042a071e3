"""Each kind of table as records, which map the names or numbers of its columns to one row's cells."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from statistics import multimode
from typing import Any, NamedTuple

from mmtlab.corpus.delimited import SEPARATORS, Grid, glance, read_grid
from mmtlab.corpus.text import read_lines
from mmtlab.errors import InputError, did_you_mean
from mmtlab.job.data import Columns

TITLE_LINES = 50  # a header lies within these


class Record(NamedTuple):
    place: str  # for messages: the file, and the line or row
    cells: dict[str, Any]


def key_of(name: str) -> str:
    """Names match in any case."""
    return name.strip().strip('"').strip().lower()


def delimited(path: Path, columns: Columns, quotes: str | None) -> Iterator[Record]:
    lines = read_lines(path, cr_ends_lines=True)
    glances = {separator: glance(lines[:TITLE_LINES], separator) for separator in SEPARATORS}
    for separator, top in glances.items():
        if header := _header_line(top, columns):
            return _by_name(f"{path}, line", read_grid(path, lines, header, separator, quotes), columns)
    tabbed = any("\t" in line for line in lines[:TITLE_LINES]) and ".csv" not in path.suffixes
    separator = "\t" if tabbed else max(SEPARATORS, key=lambda separator: _evenness(glances[separator]))
    if not columns.numbered:
        raise _no_header(path, glances[separator], columns)
    return _by_number(f"{path}, line", read_grid(path, lines, 1, separator, quotes))


def workbook(path: Path, columns: Columns, sheet: str | None) -> Iterator[Record]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet and sheet not in book.sheet_names:
                raise InputError(f"{path} has no sheet '{sheet}'. {did_you_mean(sheet, book.sheet_names)}")
            names = [sheet] if sheet else book.sheet_names
            loaded = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            sheets = {name: cells.to_python(skip_empty_area=False) for name, cells in loaded.items()}
    except (CalamineError, OSError) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}.") from None
    grids = {name: list(enumerate(([*map(text_of, row)] for row in rows), 1)) for name, rows in sheets.items() if rows}
    headers = {name: _header_line(grid[:TITLE_LINES], columns) for name, grid in grids.items()}
    usable = [name for name in grids if headers[name] or columns.numbered]
    if not usable:
        raise _no_header(path, next(iter(grids.values()), []), columns)
    if len(usable) > 1:
        raise InputError(f"{path} has rows in the sheets {', '.join(usable)}. Choose: {{table: FILE, sheet: NAME}}.")
    (name,) = usable
    where = f"{path}, sheet {name}, row"
    if header := headers[name]:
        return _by_name(where, grids[name][header - 1 :], columns)
    return _by_number(where, grids[name])


def json_lines(path: Path) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path, cr_ends_lines=True), 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line, parse_float=str, parse_int=str)
        except (ValueError, RecursionError):
            cells = None
        if not isinstance(cells, dict):
            raise InputError(f"{path}, line {number}: not one whole JSON object. Save it as JSON Lines, a row a line.")
        yield Record(f"{path}, line {number}", cells)


def parquet(path: Path) -> Iterator[Record]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
            for number, cells in enumerate(rows, 1):
                yield Record(f"{path}, row {number}", cells)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {str(error).rstrip('.')}.") from None


def text_of(cell: object) -> str:
    """A workbook holds the id 101 as 101.0, and pandas an empty cell as NaN."""
    if cell is None or cell != cell:
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _header_line(top: Grid, columns: Columns) -> int | None:
    """The first row that names the job's source and target columns, or else the usual ones."""
    for wanted in [Columns()] if columns.numbered else [columns, Columns()]:
        for line, cells in top:
            names = [key_of(cell) for cell in cells]
            if key_of(wanted.source) in names and key_of(wanted.target[0]) in names:
                return line
    return None


def _no_header(path: Path, top: Grid, columns: Columns) -> InputError:
    widest = max((cells for _, cells in top[:TITLE_LINES]), key=len, default=[])
    seen = f" Its first full row is: {' | '.join(widest)[:120]}" if any(widest) else " It is empty."
    return InputError(
        f"{path} has no header line that names the columns {columns.source} and {columns.target[0]}. Set "
        "data.columns to its names or, if it has none, to numbers from 1, such as {source: 2, target: 3, image: 1}."
        + seen
    )


def _by_name(where: str, grid: Grid, columns: Columns) -> Iterator[Record]:
    """`grid` starts with its header."""
    line, names = grid[0][0], [key_of(cell) for cell in grid[0][1]]
    for name in (*columns.named, *Columns().named, "image"):
        if names.count(key_of(name)) > 1:
            raise InputError(f"{where} {line}: the column '{name}' is there twice.")
    width = max(place for place, name in enumerate(names, 1) if name)
    header = names[:width]
    if columns.numbered and max(map(int, columns.named)) <= width:
        by_number = [names[int(number) - 1] for number in (columns.source, columns.target[0])]
        if by_number != ["source", "target"]:
            raise InputError(f"{where} {line}: this header and data.columns disagree. Give this split its own columns.")
        names = [str(place) for place in range(1, width + 1)]
    for number, cells in grid[1:]:
        if any(cell.strip() for cell in (cells if len(cells) < width else cells[width:])):
            raise _uneven(where, number, len(cells), f"the header has {width}")
    for number, cells in _even(where, grid[1:]):
        if [key_of(cell) for cell in cells[:width]] == header:
            raise InputError(f"{where} {number}: the header stands here again. Delete this line.")
        yield Record(f"{where} {number}", dict(zip(names, cells, strict=False)))


def _by_number(where: str, grid: Grid) -> Iterator[Record]:
    def is_title(row: tuple[int, list[str]]) -> bool:
        return sum(bool(cell.strip()) for cell in row[1]) < 2

    has_two_columns = all(len(cells) <= 2 for _, cells in grid)  # one filled cell is then a row that lacks the other
    for number, cells in _even(where, grid if has_two_columns else list(dropwhile(is_title, grid))):
        yield Record(f"{where} {number}", {str(place): cell for place, cell in enumerate(cells, 1)})


def _even(where: str, grid: Grid) -> Grid:
    """The rows that hold text. All must be equally wide, since one more separator shifts every cell after it."""
    rows = [(number, cells) for number, cells in grid if any(cell.strip() for cell in cells)]
    usual = min(multimode(len(cells) for _, cells in rows), default=0)
    for number, cells in rows:
        if len(cells) != usual:
            raise _uneven(where, number, len(cells), f"other rows have {usual}")
    return rows


def _uneven(where: str, number: int, count: int, expected: str) -> InputError:
    return InputError(
        f"{where} {number}: {count} cells, but {expected}. "
        "A cell is missing, or one holds a separator or a line break without quotes around it."
    )


def _evenness(top: Grid) -> int:
    """How many lines a separator parts into the same number of cells."""
    return max(Counter(len(cells) for _, cells in top if len(cells) > 1).values(), default=0)
