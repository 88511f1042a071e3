"""A job's files, read and checked, with the fingerprints that name what is made from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mmtlab.corpus.digests import Digests
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.rows import Corpus, Row, read_corpus
from mmtlab.errors import InputError
from mmtlab.files import fingerprint, visible_files
from mmtlab.job.data import Data
from mmtlab.job.settings import Imagine, Vision
from mmtlab.runs.run import ImageSet


@dataclass(frozen=True)
class Sources:
    corpus: Corpus
    masker: Masker
    images: ImageSet | None
    text_ids: Mapping[str, str]  # by split: of the text that a model sees
    row_ids: Mapping[str, str]  # by split: of all that scoring reads too, such as the hidden words
    image_ids: Mapping[str, str]


def read_sources(data: Data, with_images: bool, digests: Digests, cache: Path) -> Sources:
    """`cache` takes the images that are embedded in a table."""
    corpus = read_corpus(data, with_images, cache)
    splits = corpus.splits.items()
    images = None
    if with_images:
        images = _image_set({split: [str(row.image) for row in rows] for split, rows in splits}, digests)
    return Sources(
        corpus=corpus,
        masker=Masker.of(data.mask),
        images=images,
        text_ids={split: _text_id(corpus.training if split == "train" else rows) for split, rows in splits},
        row_ids={
            split: fingerprint([row._replace(image=None) for row in rows], corpus.lines[split])
            for split, rows in splits
        },
        image_ids={split: fingerprint(keys) for split, keys in images.keys.items()} if images else {},
    )


def _text_id(rows: list[Row]) -> str:
    """A row's weight and direction count only where they are not the plain ones, so that stored ids still hold."""

    def seen(row: Row) -> tuple[object, ...]:
        more = (row.weight, row.reverse, row.whole_source)
        return row.source, row.target, row.wrong, *(() if more == (1, False, None) else more)

    return fingerprint(list(map(seen, rows)))


def ready_feature_ids(vision: Vision, corpus: Corpus, digests: Digests) -> dict[str, str]:
    """Check the files of vision.features, and give each split's fingerprint."""
    from mmtlab.vision.table import ready_features

    if absent := [split for split in corpus.splits if split not in vision.features]:
        raise InputError(f"vision.features has no file for {', '.join(absent)}. Add it, or set data.only_tests.")
    ids, shapes = {}, {}
    for split, rows in corpus.splits.items():
        file = vision.features[split]
        ids[split] = fingerprint(digests.model(file), [row.line for row in rows])
        shapes[str(file)] = tuple(ready_features(file, corpus.lines[split]).shape[1:])
    if len(set(shapes.values())) > 1:
        raise InputError(f"vision.features must all have one shape for each row, but they have {shapes}.")
    return ids


def folder_images(imagine: Imagine, corpus: Corpus, digests: Digests) -> ImageSet:
    """Drawn images that were made elsewhere."""
    assert imagine.folder
    files, missing = {}, []
    for split, rows in corpus.splits.items():
        folder = imagine.folder / split
        by_row = {int(file.stem): str(file) for file in visible_files(folder) if file.stem.isdecimal()}
        if 0 in by_row:
            raise InputError(f"{by_row[0]}: images in imagine.folder are numbered by row, from 1.")
        if absent := [row.line for row in rows if row.line not in by_row]:
            missing.append(f"{split}: {len(absent)} of {len(rows)} (first: {folder}/{absent[0]}.png)")
        else:
            files[split] = [by_row[row.line] for row in rows]
    if missing:
        raise InputError("Images are missing from imagine.folder.\n  " + "\n  ".join(missing))
    return _image_set(files, digests)


def _image_set(files: Mapping[str, Iterable[str]], digests: Digests) -> ImageSet:
    key_of = digests.images(path for paths in files.values() for path in paths)
    keys = {split: [key_of[path] for path in paths] for split, paths in files.items()}
    return ImageSet(keys, {key: path for path, key in key_of.items()})
