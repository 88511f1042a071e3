"""The shipped test translations have the scores that docs/results.md gives them."""

from pathlib import Path
from statistics import mean

import pytest

from helpers import ROOT
from mmtlab.corpus.rows import read_corpus
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation.metrics import Scorer
from mmtlab.job.load import load_jobs

TEST_SETS = ["test2016", "test2017", "mscoco"]  # in the order of the table's columns


@pytest.mark.parametrize("system", sorted((ROOT / "results").iterdir()), ids=lambda folder: folder.name)
def test_the_reported_scores_are_those_of_the_translations(data: Path, system: Path):
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    (row,) = [line for line in page.splitlines() if f"| {system.name}.yaml |" in line]
    reported = [float(cell.split()[0]) for cell in row.strip("|").split("|")[-len(TEST_SETS) :]]

    job = load_jobs(ROOT / f"jobs/multi30k/{system.name}.yaml", [f"data.root={data / 'multi30k'}"])[0]
    splits = read_corpus(job.data, False).splits
    scorer = Scorer(job.data.target, True)
    scores = []
    for name in TEST_SETS:
        references = [pair.target for pair in splits[name]]
        files = system.glob(f"seed*/{name}.{job.data.target}")
        scores.append(mean(scorer(read_lines(file), references)["bleu"] for file in files))

    assert scores == pytest.approx(reported, abs=0.005)
