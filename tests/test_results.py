"""The shipped translations have the scores that docs/results.md gives them, and the shipped model works."""

from pathlib import Path
from statistics import mean

import pytest

import mmtlab
from helpers import ROOT, cli, run_inline
from mmtlab.corpus.rows import read_corpus
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation.metrics import Scorer
from mmtlab.job.load import load_jobs

TEST_SETS = ["test2016", "test2017", "mscoco"]  # in the order of the table's columns
MODEL = ROOT / "models/multi30k-en-de"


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


def test_the_model_translates_raw_text():
    done = cli("translate", MODEL, "--recase", input="A brown dog is running through the snow.\n")
    assert done.stdout == "Ein brauner Hund rennt durch den Schnee.\n"


def test_the_model_writes_the_reported_translations(data: Path):
    sources = read_lines(data / "multi30k/data/task1/tok/test_2016_flickr.lc.norm.tok.en")[:10]
    reported = read_lines(ROOT / "results/best_en_de/seed1/test2016.de")[:10]
    done = cli("translate", MODEL, "--tokenized", input="\n".join(sources))
    assert done.stdout.splitlines() == reported


def test_a_job_starts_from_the_model(tmp_path: Path):
    rows = [
        "source\ttarget",
        "A brown dog is running through the snow.\tEin brauner Hund rennt durch den Schnee.",
        "A man is playing the guitar.\tEin Mann spielt Gitarre.",
    ]
    (tmp_path / "train.tsv").write_text("\n".join(rows))
    (tmp_path / "valid.tsv").write_text("source\ttarget\nTwo dogs play in the snow.\tZwei Hunde spielen im Schnee.")
    job = tmp_path / "job.yaml"
    job.write_text("data: {corpus: table, train: train.tsv, valid: valid.tsv, source: en, target: de}")

    (run,) = run_inline(job, "method=transformer", "seed=1", f"train.init_from={MODEL}", "train.max_updates=1")["runs"]

    assert mmtlab.load(run["model"]).translate(["Two dogs play in the snow."]) == ["zwei hunde spielen im schnee."]
