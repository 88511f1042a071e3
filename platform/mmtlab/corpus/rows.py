"""A job's data settings, read into rows."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmtlab.corpus.finding import find_image
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.scripts import lacks_spaces
from mmtlab.corpus.splits import Origin, Text, in_jobs_form, origins_of, read_text
from mmtlab.errors import InputError
from mmtlab.job.data import Data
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
    weight: float = 1
    reverse: bool = False  # its source is in the job's target language
    whole_source: str | None = None  # unmasked, only in a training row whose target is yet to be translated from it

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
    text_only: list[Row] = field(default_factory=list)  # training rows that name no image, where others have one
    own_masks: dict[str, Masker] = field(default_factory=dict)  # of the test sets that have one

    @property
    def training(self) -> list[Row]:
        """All training rows, those with an image first."""
        return [*self.splits["train"], *self.text_only]

    def training_like(self, split: str) -> list[Row]:
        """The training rows of the job's own direction, masked as this split is."""
        rows = [row for row in self.training if not row.reverse]
        if split not in self.own_masks:
            return rows
        return _masked_again(rows, self.own_masks[split])

    def keep(self, split: str, rows: list[Row], reason: str) -> None:
        if lost := len(self.splits[split]) - len(rows):
            self.left_out.setdefault(split, {})[reason] = lost
        self.splits[split] = rows

    def overlap(self) -> dict[str, dict[str, int]]:
        """For each other split, the rows whose sentence pair's source, or whose image, is also in training."""
        sources, images = ({getattr(row, part) for row in self.training} for part in ("source", "image"))
        return {
            split: {
                "sentences": sum(row.source in sources for row in rows),
                "images": sum(row.image in images for row in rows if row.image),
            }
            for split, rows in self.splits.items()
            if split != "train"
        }


class _Part(NamedTuple):
    """The rows of one origin."""

    rows: list[Row]
    text: Text  # as it was before any mask


def read_corpus(data: Data, need_images: bool, cache: Path | None = None) -> Corpus:
    """`cache` is the folder that images embedded in a table are written to."""
    corpus = Corpus()
    finds_images = need_images or data.missing_images == "drop"
    cache = (cache or Path(DEFAULT_CACHE).expanduser()).absolute() if finds_images else None
    missing = []
    for split, origins in origins_of(data).items():
        corpus.splits[split] = []
        corpus.lines[split] = 0
        parts = [_add_rows(corpus, split, origin, data, cache, len(origins) > 1) for origin in origins]
        if split == "train":
            _drop_unfit(corpus, data)
        if split == "train" and finds_images:
            _set_text_rows_apart(corpus, parts, data)
        if data.missing_images == "drop":
            corpus.keep(split, [row for row in corpus.splits[split] if row.image], "no image")
        elif absent := [row for row in corpus.splits[split] if row.image is None]:
            missing.append(f"{split}: {len(absent)} of {corpus.lines[split]} {_where(absent[0], parts, origins)}")
        if Masker.of(data.mask).hides or split in corpus.own_masks:
            whole = [source for part in parts for source in part.text.sources]
            corpus.masked[split] = sum(row.source != whole[row.line - 1] for row in corpus.splits[split])
    if missing:
        fix = "Point data.images at their folders, or set data.missing_images=drop to keep only rows with an image."
        raise InputError("Images are missing.\n  " + "\n  ".join(missing) + f"\n{fix}")
    for split in ("train", "valid"):
        if not corpus.splits[split]:
            reasons = ", ".join(f"{count} ({reason})" for reason, count in corpus.left_out[split].items())
            raise InputError(f"No row of '{split}' is left. Left out: {reasons}.")
    if corpus.masked and not any(corpus.masked.values()):
        raise InputError("data.mask changes no row. Name words that the sources have, or lower keep_first.")
    corpus.splits = {split: rows for split, rows in corpus.splits.items() if rows}
    return corpus


def _add_rows(
    corpus: Corpus, split: str, origin: Origin, data: Data, cache: Path | None, is_one_of_several: bool
) -> _Part:
    """Read an origin onto the end of its split. Without `cache`, each row's image is its name, and else its file."""
    text = read_text(origin, data, split == "train", cache, may_lack_images=is_one_of_several)
    if not text.sources:
        raise InputError(f"The split '{split}' has no rows.")
    earlier = [row for row in corpus.training if not row.reverse]
    text = in_jobs_form(text, data, [row.source for row in earlier], [row.target for row in earlier])
    if language_of(data.target).spaced and lacks_spaces(text.targets[0]):
        raise InputError(
            f"The targets of '{split}' are in a script without spaces, which '{data.target}' is not. "
            "Set data.target to their language's code, such as zh, ja or th."
        )
    if origin.split.reverse:
        text = text._replace(sources=text.targets[0], targets=[text.sources])
    images = {name: find_image(name, origin.image_folders) if cache else name for name in set(text.image_names)}
    masker = Masker.of(data.mask, data.target if origin.split.reverse else data.source)
    rows = [
        Row(
            line=corpus.lines[split] + index + 1,
            source=source,
            target=text.targets[0][index],
            image=images[text.image_names[index]],
            hidden=hidden,
            wrong=text.wrong[index] if text.wrong else None,
            more_targets=tuple(column[index] for column in text.targets[1:] if column[index]),
            weight=origin.split.weight,
            reverse=origin.split.reverse,
            whole_source=text.sources[index] if split == "train" and not text.targets[0][index] else None,
        )
        for index, (source, hidden) in enumerate(masker(text.sources))
    ]
    if origin.split.mask:
        corpus.own_masks[split] = Masker.of(origin.split.mask, data.source)
        rows = _masked_again(rows, corpus.own_masks[split])
    corpus.splits[split] += rows
    corpus.lines[split] += len(rows)
    return _Part(rows, text)


def _masked_again(rows: list[Row], masker: Masker) -> list[Row]:
    masked = zip(rows, masker([row.source for row in rows]), strict=True)
    return [row._replace(source=source, hidden=(*row.hidden, *hidden)) for row, (source, hidden) in masked]


def _drop_unfit(corpus: Corpus, data: Data) -> None:
    def has_target(row: Row) -> bool:
        return bool(row.target) or (data.missing_targets == "translate" and not row.reverse)

    def fits(text: str) -> bool:
        return text.count(" ") < data.max_words and len(text) <= 20 * data.max_words

    corpus.keep("train", [row for row in corpus.splits["train"] if row.source and has_target(row)], "empty")
    corpus.keep("train", [row for row in corpus.splits["train"] if fits(row.source) and fits(row.target)], "too long")


def _set_text_rows_apart(corpus: Corpus, parts: list[_Part], data: Data) -> None:
    """Those that name no image. `missing_images: drop` spares only a corpus that names none at all."""
    lines = set()
    for rows, text in parts:
        if data.missing_images == "refuse" or not any(text.image_names):
            lines |= {row.line for row, name in zip(rows, text.image_names, strict=True) if not name}
    rows = corpus.splits["train"]
    corpus.text_only = [row for row in rows if row.line in lines]
    corpus.splits["train"] = [row for row in rows if row.line not in lines]
    if corpus.text_only and not corpus.splits["train"]:
        raise InputError(
            "No training row names an image. A table needs a column 'image', and other files an image_list."
        )


def _where(row: Row, parts: list[_Part], origins: list[Origin]) -> str:
    """The place of a row whose image was not found."""
    index = row.line - 1
    for part, origin in zip(parts, origins, strict=True):
        if index < len(part.rows):
            folders = [f"{folder}{'' if folder.is_dir() else ' (no such folder)'}" for folder in origin.image_folders]
            looked = ", ".join(folders) or "no folder"
            return f"(first: row {index + 1}, '{part.text.image_names[index]}'; looked in {looked})"
        index -= len(part.rows)
    raise AssertionError("every row is in a part")
