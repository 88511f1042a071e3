"""Where each of a job's splits lies, and its text in the job's form."""

from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from mmtlab.corpus.forms import in_form, tokenize
from mmtlab.corpus.layouts import Files, splits_of
from mmtlab.corpus.table import read_table
from mmtlab.corpus.text import in_step, read_lines, tidy
from mmtlab.errors import InputError, did_you_mean
from mmtlab.job.data import Data, Split


class Origin(NamedTuple):
    files: Files | Path  # parallel files, or a table
    image_folders: list[Path]
    split: Split


class Text(NamedTuple):
    """One split as its files have it. Each list has an entry for each row."""

    sources: list[str]
    targets: list[list[str]]  # a list for each reference in turn, with "" where a row has fewer
    image_names: list[str]
    wrong: list[str] | None = None
    tokenized: bool | None = None  # None where the files may be either


def origins_of(data: Data) -> dict[str, list[Origin]]:
    """By split. Only training may have several."""
    for folder in data.images:
        if data.missing_images == "drop" and not folder.is_dir():
            raise InputError(f"data.images: {folder}{' is not a' if folder.exists() else ': no such'} folder.")
    splits: dict[str, list[Split]] = {}
    if data.root and data.corpus not in ("table", "parallel"):
        known = splits_of(data.corpus, data.root, data.source, data.target, data.tokenized)
        splits = {name: [Split(split=name)] for name in known}
    own = {"train": data.train, "valid": [data.valid] if data.valid else []}
    splits |= {name: some for name, some in own.items() if some} | {name: [one] for name, one in data.test.items()}
    wanted = list(splits) if data.only_tests is None else ["train", "valid", *data.only_tests]
    if unknown := [name for name in wanted if name not in splits]:
        raise InputError(f"data.only_tests: no test set '{unknown[0]}'. {did_you_mean(unknown[0], splits)}")
    return {name: [_origin(split, data) for split in splits[name]] for name in wanted}


def _origin(split: Split, data: Data) -> Origin:
    folders = [*split.images, *data.images]
    if split.table:
        return Origin(split.table, [*folders, split.table.parent], split)
    if split.source:
        target, *more_targets = split.target or [split.source]  # without targets, `read_text` blanks them
        files = Files(split.source, target, split.image_list, tokenized=None, more_targets=tuple(more_targets))
        return Origin(files, [*folders, *([split.image_list.parent] if split.image_list else [])], split)
    corpus, root = split.corpus or data.corpus, split.root or data.root
    assert root
    known = splits_of(corpus, root, data.source, data.target, data.tokenized)
    if split.split not in known:
        raise InputError(f"{corpus} has no split '{split.split}'. {did_you_mean(split.split, known)}")
    return Origin(known[split.split], [*folders, *known[split.split].image_folders], split)


def read_text(origin: Origin, data: Data, trains: bool, cache: Path | None, may_lack_images: bool) -> Text:
    """Images are needed if there is a `cache`, unless this is one of several training corpora and it names none."""
    needs_images = cache is not None and not may_lack_images
    if isinstance(origin.files, Path):
        return _read_table(origin.files, origin.split, data, trains, cache, needs_images)
    if needs_images and not origin.files.image_list:
        raise InputError(f"The split with {origin.files.source} needs an image_list.")
    text = _read_parallel(origin.files, need_names=cache is not None)
    has_targets = origin.split.target or not origin.split.source
    return text if has_targets else text._replace(targets=[[""] * len(text.sources)])


def _read_table(path: Path, split: Split, data: Data, trains: bool, cache: Path | None, needs_images: bool) -> Text:
    columns = split.columns or data.columns
    if trains:
        columns = columns.model_copy(update={"target": columns.target[:1]})
    entries = read_table(
        path, columns, data.tsv_quotes, split.sheet, cache, image_optional=len(data.train) > 1 and trains
    )
    names = [entry.image for entry in entries]
    if needs_images and entries and not any(names):
        raise InputError(f"{path} names no images. It needs a column 'image', or another in data.columns.image.")
    targets = zip_longest(*(entry.targets for entry in entries), fillvalue="")
    return Text([entry.source for entry in entries], list(map(list, targets)), names)


def _read_parallel(files: Files, need_names: bool) -> Text:
    image_list = files.image_list if files.image_list and (need_names or files.image_list.exists()) else None
    targets = files.target, *files.more_targets
    lines = in_step({path: read_lines(path) for path in (files.source, *targets, image_list, files.wrong) if path})
    sources = lines[files.source]
    names = [name.strip() for name in lines[image_list]] if image_list else [""] * len(sources)
    return Text(sources, [lines[path] for path in targets], names, lines.get(files.wrong), files.tokenized)


def in_jobs_form(text: Text, data: Data, train_sources: list[str], train_targets: list[str]) -> Text:
    def formed(lines: list[str], language: str, in_training: list[str]) -> list[str]:
        lines = [tidy(line) for line in lines]
        if not data.tokenized or text.tokenized:
            return lines
        if text.tokenized is None:
            return in_form(lines, language, tokenized=True, beside=in_training)
        return tokenize(lines, language)

    return text._replace(
        sources=formed(text.sources, data.source, train_sources),
        targets=[formed(lines, data.target, train_targets) for lines in text.targets],
        wrong=text.wrong and formed(text.wrong, data.target, train_targets),
    )
