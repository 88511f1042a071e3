"""Where each known corpus keeps its files."""

from dataclasses import dataclass
from pathlib import Path

from mmtlab.errors import InputError
from mmtlab.job.languages import language_of

MULTI30K = {
    "train": "train",
    "valid": "val",
    "test2016": "test_2016_flickr",
    "test2017": "test_2017_flickr",
    "test2018": "test_2018_flickr",
    "mscoco": "test_2017_mscoco",
}
THREE_SPLITS = {"train": "train", "valid": "val", "test": "test"}


@dataclass(frozen=True)
class Files:
    """One split's parallel files."""

    source: Path
    target: Path
    image_list: Path | None
    image_folders: tuple[Path, ...] = ()
    wrong: Path | None = None  # CoMMuTE's contrastive translations
    tokenized: bool | None = False  # None for a user's files, which may be either
    more_targets: tuple[Path, ...] = ()


def splits_of(corpus: str, root: Path, source: str, target: str, tokenized: bool) -> dict[str, Files]:
    """Each split that the corpus has for these languages."""
    if not root.is_dir():
        cause = " is not a folder" if root.exists() else ": no such folder"
        raise InputError(f"{root}{cause}. Point data.root at the corpus, or run `mmtlab fetch {corpus}`.")
    source, target = language_of(source).code, language_of(target).code
    if corpus == "multi30k":
        expected = {split: _multi30k(root, name, source, target, tokenized) for split, name in MULTI30K.items()}
    elif corpus == "commute":
        pair = root / f"{source}-{target}"
        text = pair / f"src.{source}", pair / f"correct.{target}"
        expected = {"test": Files(*text, pair / "img.order", (root / "images",), pair / f"incorrect.{target}")}
    else:
        layout = _three_am if corpus == "3am" else _ambigcaps
        expected = {split: layout(root, name, source, target) for split, name in THREE_SPLITS.items()}
    optional = set(expected) - {"train", "valid", "test"}
    return {split: files for split, files in expected.items() if split not in optional or files.target.exists()}


def _plain_or_gz(path: Path) -> Path:
    packed = path.with_name(path.name + ".gz")
    return packed if packed.exists() else path


def _multi30k(root: Path, name: str, source: str, target: str, tokenized: bool) -> Files:
    task = root / "data/task1" if (root / "data/task1").is_dir() else root
    stem = f"tok/{name}.lc.norm.tok" if tokenized else f"raw/{name}"
    text = _plain_or_gz(task / f"{stem}.{source}"), _plain_or_gz(task / f"{stem}.{target}")
    return Files(*text, task / f"image_splits/{name}.txt", tokenized=tokenized)


def _three_am(root: Path, name: str, source: str, target: str) -> Files:
    data = root / "data" if (root / "data").is_dir() else root
    return Files(data / f"{name}.{source}", data / f"{name}.{target}", data / f"images-{name}.txt", (root / "images",))


def _ambigcaps(root: Path, name: str, source: str, target: str) -> Files:
    text = _plain_or_gz(root / f"raw/{name}.{source}"), _plain_or_gz(root / f"raw/{name}.{target}")
    return Files(*text, root / name / "index.txt", (root / name,))
