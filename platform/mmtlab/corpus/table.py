"""A table of any kind, read into sentences and images by the job's columns."""

import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mmtlab.corpus import records
from mmtlab.corpus.records import Record, key_of, text_of
from mmtlab.corpus.text import require_file
from mmtlab.errors import InputError, did_you_mean
from mmtlab.files import atomic
from mmtlab.job.data import Columns

USUAL = Columns()
ABSENT = object()


class Entry(NamedTuple):
    source: str
    targets: tuple[str, ...]
    image: str  # a name or path, or "" for none


def read_table(
    path: Path,
    columns: Columns = USUAL,
    tsv_quotes: str | None = None,
    sheet: str | None = None,
    cache: Path | None = None,
    image_optional: bool = False,
) -> list[Entry]:
    """One entry a row. Embedded images are written to `cache`; without one, they are only given a name."""
    entries: list[Entry] = []
    for record in _records(path, columns, tsv_quotes, sheet):
        if not entries and _has_only_the_usual(record, columns):
            columns = USUAL
        entries.append(_entry(record, columns, cache))
    if columns.image and not image_optional and entries and not any(entry.image for entry in entries):
        _cell(record, columns.image)  # a row may lack its image, but a whole table not the column
    return entries


def _records(path: Path, columns: Columns, tsv_quotes: str | None, sheet: str | None) -> Iterator[Record]:
    require_file(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return records.workbook(path, columns, sheet)
    if suffix in (".parquet", ".pq"):
        return records.parquet(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return records.json_lines(path)
    return records.delimited(path, columns, tsv_quotes)


def _has_only_the_usual(record: Record, columns: Columns) -> bool:
    """A job's tables may differ: one with the usual names, and not the job's, is read by those."""

    def has(name: str) -> bool:
        return _found(record.cells, name) is not ABSENT

    return has("source") and has("target") and not has(columns.source) and not has(columns.target[0])


def _entry(record: Record, columns: Columns, cache: Path | None) -> Entry:
    targets = []
    for name in columns.target:
        cell = _cell(record, name)
        references = cell if isinstance(cell, list) else [cell]
        targets += [_text(record, name, reference) for reference in references or [""]]
    image = _found(record.cells, columns.image or "image")
    return Entry(
        source=_text(record, columns.source, _cell(record, columns.source)),
        targets=tuple(targets),
        image="" if image is ABSENT else _image(record, columns.image or "image", image, cache),
    )


def _found(cells: Any, name: str) -> Any:
    """The cell of that name, which may lead through nested fields as `translation.en` does."""
    if not isinstance(cells, dict):
        return None if cells is None else ABSENT
    if name in cells:
        return cells[name]
    by_key = {key_of(key): cell for key, cell in cells.items()}
    outer, dot, inner = key_of(name).partition(".")
    if key_of(name) not in by_key and dot and outer in by_key:
        return _found(by_key[outer], inner)
    return by_key.get(key_of(name), ABSENT)


def _cell(record: Record, name: str) -> Any:
    if (cell := _found(record.cells, name)) is ABSENT:
        hint = did_you_mean(name, _names(record.cells)) if not name.isdecimal() else _hint_for_numbers(record)
        raise InputError(f"{record.place}: no column '{name}'. Set data.columns, or this split's own columns. {hint}")
    return cell


def _hint_for_numbers(record: Record) -> str:
    return f"It has {len(record.cells)}." if "1" in record.cells else f"It has: {', '.join(_names(record.cells))}."


def _names(cells: dict[str, Any]) -> Iterator[str]:
    for name, cell in cells.items():
        yield from [f"{name}.{inner}" for inner in _names(cell)] if isinstance(cell, dict) and cell else [name]


def _text(record: Record, name: str, cell: Any) -> str:
    if isinstance(cell, dict) and cell:
        raise InputError(
            f"{record.place}: '{name}' has fields. In data.columns name one: {', '.join(_names({name: cell}))}."
        )
    if isinstance(cell, dict | list | bytes):
        raise InputError(f"{record.place}: '{name}' must hold one piece of text.")
    text = text_of(cell).lstrip("\ufeff").strip()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{record.place}: '{name}' holds half of a character, as an escape such as \\ud83d.") from None
    return text


def _image(record: Record, name: str, cell: Any, cache: Path | None) -> str:
    """Hugging Face's datasets store an image as {bytes, path}, of which either may be empty."""
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:
        cell = cell["bytes"] if isinstance(cell.get("bytes"), bytes) and cell["bytes"] else cell.get("path")
    if not isinstance(cell, bytes):
        return _text(record, name, cell)
    digest = hashlib.sha256(cell).hexdigest()[:32]
    if not cache:
        return digest
    file = cache / digest[:2] / digest
    if not file.exists():
        from mmtlab.corpus.images import load_image

        load_image(io.BytesIO(cell), f"{record.place}, '{name}'")  # later, a message could name only the copy
        with atomic(file) as partial:
            partial.write_bytes(cell)
    return str(file)
