"""The shipped test translations have the scores that docs/results.md gives them."""

from pathlib import Path
from statistics import mean

import pytest

from helpers import ROOT
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation.metrics import Scorer

TEST_SETS = {"test2016": "test_2016_flickr", "test2017": "test_2017_flickr", "mscoco": "test_2017_mscoco"}


@pytest.mark.parametrize("system", sorted((ROOT / "results").iterdir()), ids=lambda folder: folder.name)
def test_the_reported_scores_are_those_of_the_translations(data: Path, system: Path):
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    (row,) = [line for line in page.splitlines() if f"| {system.name}.yaml |" in line]
    reported = [float(cell.split()[0]) for cell in row.strip("|").split("|")[-len(TEST_SETS) :]]

    scores = []
    for name, stem in TEST_SETS.items():
        files = sorted(system.glob(f"seed*/{name}.*"))
        language = files[0].suffix.removeprefix(".")
        references = read_lines(data / f"multi30k/data/task1/tok/{stem}.lc.norm.tok.{language}")
        scores.append(mean(Scorer(language, True)(read_lines(file), references)["bleu"] for file in files))

    assert scores == pytest.approx(reported, abs=0.005)
