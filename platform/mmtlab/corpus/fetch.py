"""Download the public text of a corpus."""

import shutil
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

from mmtlab import progress
from mmtlab.errors import InputError, RunError, did_you_mean, redact
from mmtlab.files import atomic, file_digest
from mmtlab.stored import Stored

CHECKSUMS = Path(__file__).parent / "checksums"
REPOSITORIES = {"multi30k": "multi30k/dataset", "3am": "MaxyLee/3AM", "commute": "MatthieuFP/CoMMuTE"}
BY_HAND = {
    "multi30k": "Ask the University of Illinois for the Flickr30k images, through the form at "
    "https://shannon.cs.illinois.edu/DenotationGraph/. The README of https://github.com/multi30k/dataset links the "
    "Test2017 and Test2018 images, and that repository has Test2018's text. MSCOCO's images are in COCO 2014, at "
    "https://cocodataset.org/#download. List all the image folders under data.images.",
    "3am": "Follow the README of https://github.com/MaxyLee/3AM for the images, and put them in {folder}/images.",
    "commute": "Follow the README of https://github.com/MatthieuFP/CoMMuTE for the images, and unpack them to "
    "{folder}/images.",
    "ambigcaps": "AmbigCaps has no files that mmtlab can verify. Follow the README of "
    "https://github.com/jiaodali/vision-matters-when-it-should, to get raw/SPLIT.LANG.gz and "
    "SPLIT/index.txt with the images (SPLIT: train, val, test) in {folder}.",
}


class Fetched(Stored):
    dir: str
    downloaded: list[str]
    next: str  # what the user must get by hand


def fetch(corpus: str, folder: Path, mirror: str | None = None) -> Fetched:
    """Fetch each file that is missing. A file is kept only if its SHA-256 is the one on record."""
    if corpus not in BY_HAND:
        raise InputError(f"Unknown corpus '{corpus}'. {did_you_mean(corpus, BY_HAND)}")
    listing = (CHECKSUMS / f"{corpus}.sha256").read_text().splitlines() if corpus in REPOSITORIES else []
    wanted = {name: checksum for checksum, name in map(str.split, listing)}
    for name, checksum in wanted.items():
        if (folder / name).exists() and file_digest(folder / name) != checksum:
            raise InputError(f"{folder / name} differs from the published file. Move it away, or choose another --to.")
    missing = [name for name in wanted if not (folder / name).exists()]
    with progress.bar(f"fetch {corpus}", len(missing), "files") as bar:
        for name in missing:
            base = mirror or f"https://raw.githubusercontent.com/{REPOSITORIES[corpus]}/HEAD"
            _download(f"{base.rstrip('/')}/{quote(name)}", folder / name, wanted[name])
            bar.update()
    return Fetched(dir=str(folder), downloaded=missing, next=BY_HAND[corpus].format(folder=folder))


def _download(url: str, path: Path, checksum: str) -> None:
    with atomic(path) as partial:
        try:
            with urlopen(url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, ValueError) as error:
            raise RunError(f"Cannot download {redact(url)}: {error}. The same command goes on from here.") from None
        if file_digest(partial) != checksum:
            raise RunError(f"{redact(url)} does not have the checksum on record, so it was not kept.")
