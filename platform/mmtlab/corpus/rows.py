"""A job's data settings, read into rows."""

from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from mmtlab.corpus.finding import find_image
from mmtlab.corpus.forms import in_form, tokenize
from mmtlab.corpus.layouts import Files, splits_of
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.scripts import lacks_spaces
from mmtlab.corpus.table import read_table
from mmtlab.corpus.text import in_step, read_lines, tidy
from mmtlab.errors import InputError, did_you_mean
from mmtlab.job.data import Data, Split
from mmtlab.job.languages import language_of

DEFAULT_CACHE = "~/.cache/mmtlab/images"


class Row(NamedTuple):
    line: int  # the row's id in its split, from 1; it stays when other rows are left out
    source: str  # masked: nothing after this module sees the hidden words
    target: str
    image: str | None
    hidden: tuple[str, ...] = ()
    wrong: str | None = None  # a contrastive translation
    more_targets: tuple[str, ...] = ()

    @property
    def references(self) -> tuple[str, ...]:
        """All of the row's references, `target` first."""
        return self.target, *self.more_targets


@dataclass
class Corpus:
    splits: dict[str, list[Row]] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)  # rows in each split's files
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # split -> reason -> rows
    masked: dict[str, int] = field(default_factory=dict)  # how many of each split's rows the mask changed

    def keep(self, split: str, rows: list[Row], reason: str) -> None:
        if lost := len(self.splits[split]) - len(rows):
            self.left_out.setdefault(split, {})[reason] = lost
        self.splits[split] = rows

    def overlap(self) -> dict[str, dict[str, int]]:
        """For each other split, the rows whose sentence pair's source, or whose image, is also in training."""
        sources, images = ({getattr(row, part) for row in self.splits["train"]} for part in ("source", "image"))
        return {
            split: {
                "sentences": sum(row.source in sources for row in rows),
                "images": sum(row.image in images for row in rows if row.image),
            }
            for split, rows in self.splits.items()
            if split != "train"
        }


class _Origin(NamedTuple):
    files: Files | Split  # parallel files, or a split that names a table
    image_folders: list[Path]


class _Text(NamedTuple):
    """One split as its files have it. Each list has an entry for each row."""

    sources: list[str]
    targets: list[list[str]]  # a list for each reference in turn, with "" where a row has fewer
    image_names: list[str]
    wrong: list[str] | None = None
    tokenized: bool | None = None  # None where the files may be either


def read_corpus(data: Data, need_images: bool, cache: Path | None = None) -> Corpus:
    """`cache` is the folder that images embedded in a table are written to."""
    corpus, masker = Corpus(), Masker.of(data.mask, data.source)
    drop = data.missing_images == "drop"
    finds_images = need_images or drop
    cache = (cache or Path(DEFAULT_CACHE).expanduser()).absolute()
    missing = []
    for split, (files, folders) in _origins(data).items():
        if isinstance(files, Files):
            text = _read_parallel(files, finds_images)
        else:
            text = _read_table(files, data, split == "train", cache if finds_images else None)
        text = _in_form(text, data, corpus.splits.get("train", []))
        rows = _rows(split, text, masker, data.target, folders if finds_images else None)
        corpus.splits[split] = rows
        corpus.lines[split] = len(rows)
        if split == "train":
            corpus.keep(split, [row for row in rows if row.source and row.target], "empty")
            corpus.keep(split, [row for row in corpus.splits[split] if _fits(row, data.max_words)], "too long")
        if drop:
            corpus.keep(split, [row for row in corpus.splits[split] if row.image], "no image")
        elif absent := [row for row in corpus.splits[split] if row.image is None]:
            first = f"row {absent[0].line}, '{text.image_names[absent[0].line - 1]}'"
            places = ", ".join(f"{folder}{'' if folder.is_dir() else ' (no such folder)'}" for folder in folders)
            missing.append(f"{split}: {len(absent)} of {len(rows)} (first: {first}; looked in {places or 'no folder'})")
        if masker.hides:
            corpus.masked[split] = sum(row.source != text.sources[row.line - 1] for row in corpus.splits[split])
    if missing:
        fix = "Point data.images at their folders, or set data.missing_images=drop to keep only rows with an image."
        raise InputError("Images are missing.\n  " + "\n  ".join(missing) + f"\n{fix}")
    for split in ("train", "valid"):
        if not corpus.splits[split]:
            reasons = ", ".join(f"{count} ({reason})" for reason, count in corpus.left_out[split].items())
            raise InputError(f"No row of '{split}' is left. Left out: {reasons}.")
    if masker.hides and not any(corpus.masked.values()):
        raise InputError("data.mask changes no row. Name words that the sources have, or lower keep_first.")
    corpus.splits = {split: rows for split, rows in corpus.splits.items() if rows}
    return corpus


def _rows(split: str, text: _Text, masker: Masker, language: str, folders: list[Path] | None) -> list[Row]:
    """Without `folders`, each row's image is its name. With them it is its file, or None."""
    if not text.sources:
        raise InputError(f"The split '{split}' has no rows.")
    if language_of(language).spaced and lacks_spaces(text.targets[0]):
        raise InputError(
            f"The targets of '{split}' are in a script without spaces, which '{language}' is not. "
            "Set data.target to their language's code, such as zh, ja or th."
        )
    images = {name: name if folders is None else find_image(name, folders) for name in set(text.image_names)}
    return [
        Row(
            line=index + 1,
            source=source,
            target=text.targets[0][index],
            image=images[text.image_names[index]],
            hidden=hidden,
            wrong=text.wrong[index] if text.wrong else None,
            more_targets=tuple(column[index] for column in text.targets[1:] if column[index]),
        )
        for index, (source, hidden) in enumerate(masker(text.sources))
    ]


def _fits(row: Row, max_words: int) -> bool:
    return all(text.count(" ") < max_words and len(text) <= 20 * max_words for text in (row.source, row.target))


def _origins(data: Data) -> dict[str, _Origin]:
    for folder in data.images:
        if data.missing_images == "drop" and not folder.is_dir():
            raise InputError(f"data.images: {folder}{' is not a' if folder.exists() else ': no such'} folder.")
    origins = {}
    if data.root and data.corpus not in ("table", "parallel"):
        known = splits_of(data.corpus, data.root, data.source, data.target, data.tokenized)
        origins = {split: _Origin(files, [*data.images, *files.image_folders]) for split, files in known.items()}
    own = {"train": data.train, "valid": data.valid, **data.test}
    wanted = [*origins, *own] if data.only_tests is None else ["train", "valid", *data.only_tests]
    for name in wanted:
        if split := own.get(name):
            origins[name] = _origin(split, data)
        elif name not in origins:
            raise InputError(f"data.only_tests: no test set '{name}'. {did_you_mean(name, {*origins, *own})}")
    return {name: origins[name] for name in wanted}


def _origin(split: Split, data: Data) -> _Origin:
    folders = [*split.images, *data.images]
    if split.table:
        return _Origin(split, [*folders, split.table.parent])
    if split.source and split.target:
        target, *more_targets = split.target
        files = Files(split.source, target, split.image_list, tokenized=None, more_targets=tuple(more_targets))
        return _Origin(files, [*folders, *([split.image_list.parent] if split.image_list else [])])
    assert split.corpus and split.root
    known = splits_of(split.corpus, split.root, data.source, data.target, data.tokenized)
    if split.split not in known:
        raise InputError(f"{split.corpus} has no split '{split.split}'. {did_you_mean(split.split, known)}")
    return _Origin(known[split.split], [*folders, *known[split.split].image_folders])


def _read_table(split: Split, data: Data, trains: bool, cache: Path | None) -> _Text:
    """Images are needed if there is a `cache`."""
    assert split.table
    columns = split.columns or data.columns
    if trains:
        columns = columns.model_copy(update={"target": columns.target[:1]})
    entries = read_table(split.table, columns, data.tsv_quotes, split.sheet, cache)
    names = [entry.image for entry in entries]
    if cache and entries and not any(names):
        raise InputError(f"{split.table} names no images. It needs a column 'image', or another in data.columns.image.")
    targets = zip_longest(*(entry.targets for entry in entries), fillvalue="")
    return _Text([entry.source for entry in entries], list(map(list, targets)), names)


def _read_parallel(files: Files, need_names: bool) -> _Text:
    if need_names and not files.image_list:
        raise InputError(f"The split with {files.source} needs an image_list.")
    image_list = files.image_list if files.image_list and (need_names or files.image_list.exists()) else None
    targets = files.target, *files.more_targets
    lines = in_step({path: read_lines(path) for path in (files.source, *targets, image_list, files.wrong) if path})
    sources = lines[files.source]
    names = [name.strip() for name in lines[image_list]] if image_list else [""] * len(sources)
    return _Text(sources, [lines[path] for path in targets], names, lines.get(files.wrong), files.tokenized)


def _in_form(text: _Text, data: Data, train: list[Row]) -> _Text:
    def formed(lines: list[str], language: str, in_training: list[str]) -> list[str]:
        lines = [tidy(line) for line in lines]
        if not data.tokenized or text.tokenized:
            return lines
        if text.tokenized is None:
            return in_form(lines, language, tokenized=True, beside=in_training)
        return tokenize(lines, language)

    train_targets = [row.target for row in train]
    return text._replace(
        sources=formed(text.sources, data.source, [row.source for row in train]),
        targets=[formed(lines, data.target, train_targets) for lines in text.targets],
        wrong=text.wrong and formed(text.wrong, data.target, train_targets),
    )
