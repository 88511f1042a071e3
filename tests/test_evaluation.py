import csv
import io
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from helpers import ROOT, browser_page, cli, cli_json, mlflow_runs, run_inline, with_clip
from mmtlab import InputError, RunError
from mmtlab.corpus.rows import Row
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation import comet
from mmtlab.evaluation.metrics import Scorer
from mmtlab.evaluation.words import WordCheck
from mmtlab.reports import significance
from mmtlab.reports.compare import compare
from mmtlab.reports.systems import grouped, read_outputs, read_run
from mmtlab.reports.tables import Table, render


def spoilt(lines: list[str], share: float, seed: int = 0, joint: str = " ") -> list[str]:
    rng = random.Random(seed)
    return [joint.join(w for w in (line.split() if joint else line) if rng.random() > share) for line in lines]


def comparison_of(*runs: dict) -> dict:
    return compare(
        grouped([read_run(Path(run["dir"]), Path(run["translations"]["valid"]).parent.name) for run in runs])
    )


@pytest.mark.parametrize(
    ("file", "ours", "theirs"),
    [
        ("multi30k/data/task1/tok/val.lc.norm.tok.de", "--lang de --tokenized", "-tok none"),
        ("multi30k/data/task1/raw/val.fr.gz", "--lang fr", "-l en-fr"),
        ("multi30k/data/task1/raw/val.cs.gz", "--lang cs", "-l en-cs"),
        ("3AM/data/val.zh", "--lang zh", "-l en-zh --ter-normalized --ter-asian-support"),
    ],
)
def test_scores_equal_the_sacrebleu_command(data, tmp_path, file, ours, theirs):
    references = read_lines(data / file)[:200]
    (tmp_path / "ref").write_text("\n".join(references) + "\n")
    (tmp_path / "hyp").write_text("\n".join(spoilt(references, 0.2, joint="" if "zh" in ours else " ")) + "\n")
    scores = cli_json("score", "--hyp", "hyp", "--ref", "ref", *ours.split(), cwd=tmp_path)
    command = [sys.executable, "-m", "sacrebleu", *f"ref -i hyp -m bleu chrf ter -w 8 {theirs}".split()]
    expected = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert [scores[name] for name in ("bleu", "chrf", "ter")] == pytest.approx([entry["score"] for entry in expected])
    assert list(scores["signatures"].values()) == [entry["signature"] for entry in expected]


def test_meteor_equals_nltks_own():
    from nltk.translate.meteor_score import meteor_score

    scorer, pairs = Scorer("en", True), [("the big dogs run home", "a large dog runs home"), ("hello", "two men cook")]
    try:
        scorer.require(["meteor_nltk"])
    except InputError as error:
        pytest.skip(str(error))
    expected = 100 * fmean(meteor_score([reference.split()], hypothesis.split()) for hypothesis, reference in pairs)
    assert scorer(*zip(*pairs, strict=True), ["meteor_nltk"])["meteor_nltk"] == pytest.approx(expected)


@pytest.mark.parametrize(("metric", "fix"), [("comet", "mmtlab setup-comet"), ("meteor_15", "MMTLAB_METEOR_JAR")])
def test_a_metric_that_cannot_run_is_refused_before_training(small, monkeypatch, metric, fix):
    monkeypatch.setenv("MMTLAB_COMET_ENV", str(small.parent))
    monkeypatch.delenv("MMTLAB_METEOR_JAR", raising=False)
    with pytest.raises(InputError, match=fix):
        run_inline(small, f"evaluate.metrics={metric}")
    assert not (small.parent / "workspace/runs").exists()


@pytest.mark.parametrize("references", [[["a", "b"]], [["a"], ["b"]], ["a"], []])
def test_nested_or_miscounted_references_are_refused(references):
    with pytest.raises(InputError):
        Scorer("de", False)(["a", "b"], references)


def test_masked_word_accuracy():
    colours = {"red": "rot", "blue": "blau"}
    rows = [
        Row(1, f"a [mask] {noun}", f"ein {colours[c]} {noun}", None, (c,))
        for c in colours
        for noun in ("hat", "car", "bus")
    ]
    assert WordCheck(rows, [])(rows[2:4], ["ein rot bus", "ein rot hat"]) == {"word_accuracy": 50}


@pytest.mark.parametrize("share", [0, 0.3, 0.7, 0.95, 1])
def test_vectorised_bleu_is_sacrebleus(share):
    references, bleu = [f"the {n} dogs run over a green field ." for n in range(30)], Scorer("en", True).bleu
    hypotheses = spoilt(references, share)
    ours = significance.resampled(significance.sentence_statistics(bleu, hypotheses, references))[0]
    assert ours == pytest.approx(bleu.corpus_score(hypotheses, [references]).score)


def simulated(rng, seeds: int, seed_spread: float, gain: float = 0, rows: int = 200):
    """Two systems on a fresh test set. Each sentence suits one a little better, and each seed has its own luck."""
    lengths, hardness = rng.integers(6, 20, rows), rng.normal(0, 0.1, rows)
    totals, systems = lengths[:, None] - np.arange(4), []
    for advantage in (gain, 0):
        luck = advantage + hardness + rng.normal(0, 0.05, rows) + rng.normal(0, seed_spread, (seeds, 1))
        matches = rng.binomial(totals, (0.65 + luck).clip(0, 1)[..., None] ** np.arange(1, 5))
        fixed = np.broadcast_to(np.column_stack([lengths, lengths, totals]), (seeds, rows, 6))
        systems.append(np.concatenate([fixed[..., :2], matches, fixed[..., 2:]], -1))
    return significance.difference(*significance.resampled(np.array(systems)))


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0.006), (2, 0.01), (3, 0), (3, 0.007), (3, 0.03)])
def test_false_positives_stay_at_the_nominal_level(seeds, seed_spread):
    """A seed spread of 0.007 is about 1 BLEU."""
    rng = np.random.default_rng(0)
    assert fmean(simulated(rng, seeds, seed_spread).p < 0.05 for _ in range(400)) <= 0.05


def test_a_real_gain_is_found():
    rng = np.random.default_rng(0)
    assert fmean(simulated(rng, 3, 0.004, gain=0.04).p < 0.05 for _ in range(40)) > 0.9


def test_holm():
    assert significance.holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_verdicts(trained):
    text_only, gated, permuted = trained("transformer"), trained("gated"), trained("gated", "vision.permuted=true")
    both = comparison_of(text_only, gated, permuted)
    assert [verdict["label"] for verdict in both["verdicts"].values()] == ["helps"]
    assert {test["kind"] for test in both["tests"]} == {"text_only", "permuted", "shuffled"}
    assert both["differences"]["vision.permuted"] == {"gated (1)": False, "gated (2)": True}
    assert "not significant" in comparison_of(text_only, permuted)["verdicts"]["gated"]["sentence"]
    assert comparison_of(trained("rdrop"), gated)["verdicts"]["gated"]["label"] == "no control"


def test_different_rows_or_signatures_are_refused(small):
    first = run_inline(small)["runs"][0]
    with pytest.raises(InputError, match="different signatures"):
        comparison_of(first, run_inline(small, "data.text=tokenized")["runs"][0])
    with pytest.raises(InputError, match="different rows of 'mine'"):
        comparison_of(first, run_inline(small, f"data.test.mine={small.parent}/valid.tsv", "seed=2")["runs"][0])


def test_other_systems_files_with_seeds(trained, tmp_path):
    run = trained("transformer")
    references = json.loads(Path(run["translations"]["test"]).with_suffix(".json").read_text())["references"]
    for seed in (1, 2):
        (tmp_path / str(seed)).write_text("\n".join(spoilt(references, 0.01, seed)) + "\n")
    result = compare(
        grouped(read_outputs([run["dir"], f"theirs={tmp_path}/1", f"theirs={tmp_path}/2"], None, None, None))
    )
    assert result["systems"][1]["scores"]["test"]["bleu"]["std"] > 0
    assert [(test["system"], test["against"], test["significant"]) for test in result["tests"]] == [
        ("theirs", "transformer", True)
    ]


def test_users_text_stays_text_in_tables():
    tables = [Table("Scores", ["system", "bleu"], [["=SUM(A1) <b>50%_|[red]", "-1.50 ± 0.20"]])]
    assert list(csv.reader(io.StringIO(render(tables, [], "csv"))))[1] == [
        "Scores",
        "'=SUM(A1) <b>50%_|[red]",
        "bleu",
        "-1.50",
        "0.20",
    ]
    assert r"\textless{}b\textgreater{}50\%\_" in render(tables, [], "latex")
    assert r"\<b\>50%\_\|\[red\]" in render(tables, [], "markdown")
    assert "<b>50%_|[red]" in render(tables, [], "text")


def test_the_report_in_a_browser(small, toy):
    test, workspace = small.parent / "test.tsv", small.parent / "workspace"
    test.write_text(test.read_text().replace(" is a ", " <script>document.title='ran'</script> "))
    overrides = ["method=imco", "controls=text_only", "seed=[1,2]", "train.max_updates=40", *with_clip(toy)]
    result = cli_json("run", small, *overrides, "--inline", "--workspace", workspace)
    assert len(mlflow_runs(workspace)) == 5 and list(workspace.glob("mlartifacts/*/artifacts/report.html"))
    assert r"$\pm$" in cli("compare", *(run["dir"] for run in result["runs"]), "--format", "latex").stdout
    with browser_page(1366) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(result["report"]).as_uri())
        text = page.inner_text("body")
        assert page.title() != "ran" and "<script>" in text and "imco attends" in text and page.locator("mark").count()
        assert result["comparison"]["verdicts"]["imco"]["sentence"] in text
        assert page.locator("img[alt*='after OT']").count() == 1 and page.evaluate(
            "[...document.images].every(i => i.naturalWidth)"
        )
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_comet_in_its_own_environment_with_a_tiny_model(tmp_path, monkeypatch):
    checkpoint = tmp_path / "model/checkpoints/model.ckpt"
    monkeypatch.setenv("MMTLAB_COMET_ENV", os.environ.get("MMTLAB_COMET_ENV", str(tmp_path / "comet")))
    monkeypatch.setenv("MMTLAB_COMET_MODEL", str(checkpoint))
    with pytest.raises(RunError, match="COMET failed"):  # the environment is made, but there is no model yet
        comet.set_up()
    rows = [{"src": "a red bat", "mt": "eine rote Fledermaus", "ref": "ein roter Schläger"}]
    command = [comet.environment() / "bin/python", ROOT / "tests/tiny_comet.py", checkpoint, json.dumps(rows)]
    expected = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
    cli("setup-comet")
    found = Scorer("de", False)([rows[0]["mt"]], [rows[0]["ref"]], ["comet"], [rows[0]["src"]])
    assert found["comet"] == pytest.approx(100 * expected, abs=1e-3) and expected != 0
