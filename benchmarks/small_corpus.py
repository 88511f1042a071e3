"""Write the tables of "A small corpus" in docs/results.md: raw Multi30k En-De rows whose photograph is at hand."""

import argparse
import csv
from pathlib import Path

from mmtlab.corpus.rows import read_corpus
from mmtlab.job.data import Data

TABLES = {"train": "train.tsv", "valid": "valid.tsv", "test2016": "test.tsv"}


def write_tables(multi30k: Path, images: Path, folder: Path, pairs: int) -> None:
    data = Data(
        corpus="multi30k",
        root=multi30k,
        images=[images],
        source="en",
        target="de",
        text="raw",
        only_tests=["test2016"],
        missing_images="drop",
    )
    splits = read_corpus(data, need_images=True).splits
    splits["train"] = splits["train"][:pairs]
    folder.mkdir(parents=True)
    (folder / "photos").symlink_to(images.absolute())
    for split, name in TABLES.items():
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, delimiter="\t")
            table.writerow(["source", "target", "image"])
            table.writerows([row.source, row.target, Path(str(row.image)).name] for row in splits[split])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the tables")
    parser.add_argument("--multi30k", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True, help="the folder of Flickr30k's photographs")
    parser.add_argument("--pairs", type=int, default=3000, help="training rows")
    write_tables(**vars(parser.parse_args()))
