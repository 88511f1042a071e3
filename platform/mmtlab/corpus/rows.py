"""A job's data settings, read into rows."""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmtlab.corpus.forms import in_form, tokenize
from mmtlab.corpus.layouts import Files, splits_of
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.scripts import lacks_spaces
from mmtlab.corpus.table import read_table
from mmtlab.corpus.text import in_step, read_lines, tidy
from mmtlab.errors import InputError, did_you_mean
from mmtlab.job.data import Data, Split
from mmtlab.job.languages import language_of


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


def read_corpus(data: Data, need_images: bool) -> Corpus:
    corpus, masker, missing = Corpus(), Masker.of(data.mask, data.source), []
    drop = data.missing_images == "drop"
    for split, (origin, own_folders) in _origins(data).items():
        sources, targets, names, wrong = _columns(origin, data, need_images or drop, corpus.splits.get("train", []))
        if language_of(data.target).spaced and lacks_spaces(targets[0]):
            raise InputError(
                f"The targets of '{split}' are in a script without spaces, which '{data.target}' is not. "
                "Set data.target to their language's code, such as zh, ja or th."
            )
        default_folders = (origin.parent,) if isinstance(origin, Path) else origin.image_folders
        folders = [*own_folders, *data.images, *default_folders]
        found = {name: find_image(name, folders) for name in set(names)} if need_images or drop else {}
        rows = [
            Row(
                line=index + 1,
                source=source,
                target=targets[0][index],
                image=found.get(names[index], names[index]),
                hidden=hidden,
                wrong=wrong[index],
                more_targets=tuple(column[index] for column in targets[1:] if column[index]),
            )
            for index, (source, hidden) in enumerate(masker(sources))
        ]
        corpus.splits[split], corpus.lines[split] = rows, len(rows)
        if not rows:
            raise InputError(f"The split '{split}' has no rows.")
        if split == "train":
            corpus.keep(split, [row for row in rows if row.source and row.target], "empty")
            corpus.keep(split, [row for row in corpus.splits[split] if _fits(row, data.max_words)], "too long")
        absent = [row for row in corpus.splits[split] if row.image is None]
        if drop:
            corpus.keep(split, [row for row in corpus.splits[split] if row.image], "no image")
        elif absent:
            first = f"row {absent[0].line}, '{names[absent[0].line - 1]}'"
            places = ", ".join(map(str, folders)) or "no folder"
            missing.append(f"{split}: {len(absent)} of {len(rows)} (first: {first}; looked in {places})")
        if masker.hides:
            corpus.masked[split] = sum(row.source != sources[row.line - 1] for row in corpus.splits[split])
    if masker.hides and not any(corpus.masked.values()):
        raise InputError("data.mask changes no row. Name words that the sources have, or lower keep_first.")
    if missing:
        fix = "Point data.images at their folders, or set data.missing_images=drop to keep only rows with an image."
        raise InputError("Images are missing.\n  " + "\n  ".join(missing) + f"\n{fix}")
    for split in ("train", "valid"):
        if not corpus.splits[split]:
            raise InputError(f"No row of '{split}' is left. Left out: {corpus.left_out[split]}.")
    corpus.splits = {split: rows for split, rows in corpus.splits.items() if rows}
    return corpus


def find_image(name: str, folders: list[Path]) -> str | None:
    """The file that an image list names. MSCOCO's lists add `#id`; Windows and macOS respell names."""
    plain = re.sub(r"#\d+$", "", name).replace("\\", "/")
    for spelling in dict.fromkeys([name, plain, *(unicodedata.normalize(form, plain) for form in ("NFC", "NFD"))]):
        for folder in folders:
            if name and os.path.isfile(path := os.path.join(folder, os.path.expanduser(spelling))):
                return path
    return None


def _fits(row: Row, max_words: int) -> bool:
    return all(text.count(" ") < max_words and len(text) <= 20 * max_words for text in (row.source, row.target))


def _origins(data: Data) -> dict[str, tuple[Files | Path, list[Path]]]:
    """Each split's table or files, and its own image folders."""
    for folder in data.images:
        if data.missing_images == "drop" and not folder.is_dir():
            raise InputError(f"data.images: {folder} is not a folder.")
    origins: dict[str, tuple[Files | Path, list[Path]]] = {}
    if data.root and data.corpus not in ("table", "parallel"):
        known = splits_of(data.corpus, data.root, data.source, data.target, data.tokenized)
        origins = {split: (files, []) for split, files in known.items()}
    own = {"train": data.train, "valid": data.valid, **data.test}
    wanted = [*origins, *own] if data.only_tests is None else ["train", "valid", *data.only_tests]
    for name in wanted:
        if split := own.get(name):
            origins[name] = _origin(split, data), split.images
        elif name not in origins:
            raise InputError(f"data.only_tests: no test set '{name}'. {did_you_mean(name, {*origins, *own})}")
    return {name: origins[name] for name in wanted}


def _origin(split: Split, data: Data) -> Files | Path:
    if split.table:
        return split.table
    if split.source and split.target:
        folders = (split.image_list.parent,) if split.image_list else ()
        return Files(
            split.source,
            split.target[0],
            split.image_list,
            folders,
            tokenized=None,
            more_targets=tuple(split.target[1:]),
        )
    assert split.corpus and split.root
    known = splits_of(split.corpus, split.root, data.source, data.target, data.tokenized)
    if split.split not in known:
        raise InputError(f"{split.corpus} has no split '{split.split}'. {did_you_mean(split.split, known)}")
    return known[split.split]


def _columns(
    origin: Files | Path, data: Data, need_names: bool, train: list[Row]
) -> tuple[list[str], list[list[str]], list[str], list[str] | list[None]]:
    """Sources, each column of targets, image names and contrastive targets, with the text in the job's form."""
    known_form = None if isinstance(origin, Path) else origin.tokenized

    def text(lines: list[str], side: str) -> list[str]:
        lines, language = [tidy(line) for line in lines], getattr(data, side)
        if not data.tokenized or known_form:
            return lines
        if known_form is None:
            return in_form(lines, language, tokenized=True, beside=[getattr(row, side) for row in train])
        return tokenize(lines, language)

    if isinstance(origin, Path):
        table = read_table(origin, data.tsv_quotes)
        if need_names and table and not any(row[2] for row in table):
            raise InputError(f"{origin} names no images. It needs a column 'image'.")
        names = [row[2] for row in table]
        sources, targets = text([row[0] for row in table], "source"), text([row[1] for row in table], "target")
        return sources, [targets], names, [None] * len(table)

    if need_names and not origin.image_list:
        raise InputError(f"The split with {origin.source} needs an image_list.")
    image_list = origin.image_list if origin.image_list and (need_names or origin.image_list.exists()) else None
    paths = origin.source, origin.target, *origin.more_targets, image_list, origin.wrong
    columns = in_step({path: read_lines(path) for path in paths if path})
    sources = text(columns[origin.source], "source")
    names = [name.strip() for name in columns[image_list]] if image_list else [""] * len(sources)
    wrong = text(columns[origin.wrong], "target") if origin.wrong else [None] * len(sources)
    return sources, [text(columns[path], "target") for path in (origin.target, *origin.more_targets)], names, wrong


def read_image_list(path: Path, sentences: list[str]) -> list[str | None]:
    """The images that a list names, relative to it or to the current folder; None for a blank line."""
    names = [name.strip() for name in in_step({"the input": sentences, path: read_lines(path)})[path]]
    found = [find_image(name, [path.parent, Path.cwd()]) for name in names]
    if absent := [(line, name) for line, name in enumerate(names, 1) if name and not found[line - 1]]:
        raise InputError(
            f"{path}: {len(absent)} image(s) are missing; the first is on line {absent[0][0]}: {absent[0][1]}"
        )
    return found + [None] * (len(sentences) - len(found))
