"""What `compare` takes, and the tables, files and report that it gives."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import fsspec
import pytest
from sacrebleu import sentence_bleu

from ambiguous import command, command_json, write_job
from helpers import browser_page, cli, cli_json, mlflow_runs, run_inline, with_clip
from mmtlab import InputError
from mmtlab.files import write_json
from mmtlab.reports.tables import Table, render
from mmtlab.runs.trials import Summary, Trial, summary_file

QUICK = "--inline train.max_updates=4"
REFERENCES = [f"the {n} brown dogs run over a wide green field near house number {n * 7} ." for n in range(40)]


@pytest.fixture
def job(tmp_path, monkeypatch) -> Path:
    monkeypatch.chdir(tmp_path)
    return write_job(tmp_path)


@pytest.fixture
def files(tmp_path, monkeypatch) -> str:
    """The arguments for three systems' files. Each has spoilt another share of its rows."""
    monkeypatch.chdir(tmp_path)
    for name, spoilt in {"ref": 0, "a1": 20, "a2": 21, "b1": 2, "b2": 3, "c1": 19, "c2": 22}.items():
        lines = [line.replace("run over a", "sit") if n < spoilt else line for n, line in enumerate(REFERENCES)]
        Path(name).write_text("\n".join(lines) + "\n")
    return "transformer=a1 transformer=a2 imco=b1 imco=b2 ours_50%=c1 ours_50%=c2 --ref ref --lang en"


def names(arguments: str = "", *more: object) -> list[str]:
    return [system["name"] for system in command_json(f"compare {arguments}", *more)["systems"]]


def pairs(result: dict, family: str) -> list[tuple[str, str]]:
    return [(test["system"], test["against"]) for test in result["tests"] if test["family"] == family]


def test_runs_by_name_by_job_or_all(job):
    command(f"run job.yaml {QUICK} seed=[1,2]")
    command(f"run job.yaml {QUICK} method=[transformer,rdrop]")
    assert names() == ["gated", "gated.text_only", "rdrop"]
    assert names("transformer gated") == ["transformer", "gated"]
    assert names("job.yaml train.max_updates=4 method=[gated,transformer]") == ["gated", "transformer"]
    assert command_json("compare gated")["systems"][0]["seeds"] == [1, 2]
    with pytest.raises(InputError, match="Did you mean 'gated'"):
        names("gatd")
    with pytest.raises(InputError, match="no evaluated run.*Run a job"):
        names("job.yaml")
    with pytest.raises(InputError, match="has no runs"):
        names("--workspace empty")


def test_failed_and_unfinished_runs_are_passed_over(job):
    command(f"run job.yaml {QUICK}")
    command(f"run job.yaml {QUICK} controls=[] seed=2 --until train")
    with pytest.raises(Exception, match="seed3"):
        command(f"run job.yaml {QUICK} controls=[] seed=3 train.lr=1e30")
    result = command_json("compare", *sorted(Path().glob("workspace/runs/*")))
    assert [system["seeds"] for system in result["systems"]] == [[1], [1]]
    assert re.search(r"1 run\(s\), failed: gated-seed3", str(result["notes"]))
    assert re.search(r"1 run\(s\), not evaluated: gated-seed2", str(result["notes"]))


def test_a_sweeps_trials_are_passed_over(job):
    """A trial that did not win leaves an evaluation, but no current one."""
    run = command_json(f"run job.yaml {QUICK} method=transformer seed=[1,2]")["runs"][1]
    for only_a_jobs in ("results.json", "names.json"):
        Path(run["dir"], only_a_jobs).unlink()
    folder = f"runs/{Path(run['dir']).name}"
    trial = Trial(number=0, params={}, state="complete", score=1, rungs={}, seconds=1, dir=folder, error=None)
    write_json(summary_file(Path("workspace/sweeps/one")), Summary(metric="bleu", trials=[trial]).plain())
    result = command_json("compare", *sorted(Path().glob("workspace/runs/*")))
    assert result["systems"][0]["seeds"] == [1] and "a sweep's trials: transformer-seed2" in result["notes"][0]


def test_a_bucket_workspace_from_a_node_with_an_empty_cache(job, tmp_path, monkeypatch):
    fsspec.filesystem("memory").makedirs("compare", exist_ok=True)
    bucket = f"memory://compare/{tmp_path.name}"
    monkeypatch.setenv("MMTLAB_CACHE", str(tmp_path / "first"))
    ran = command_json(f"run job.yaml {QUICK} --workspace {bucket}")
    monkeypatch.setenv("MMTLAB_CACHE", str(tmp_path / "second"))
    result = command_json("compare --baseline gated", *(run["dir"] for run in ran["runs"]))
    assert result["systems"] == ran["comparison"]["systems"] and result["report"].startswith(bucket)
    assert list(tmp_path.glob("second/*/reports/*/figures/*validation-nll.pdf"))


def test_runs_trained_on_different_rows_show_it(job):
    for table in ("train", "old"):
        command(f"run job.yaml {QUICK} method=transformer data.train={table}.tsv")
    sizes = command_json("compare")["differences"]["data.train"].values()
    assert sorted(size.partition(" (")[0] for size in sizes) == ["120 rows", "40 rows"]


def test_different_rows_or_signatures_are_refused(small):
    first = run_inline(small)["runs"][0]["dir"]
    with pytest.raises(InputError, match="different signatures"):
        names("", first, run_inline(small, "data.text=tokenized")["runs"][0]["dir"])
    with pytest.raises(InputError, match="different rows of 'mine'"):
        names("", first, run_inline(small, f"data.test.mine={small.parent}/valid.tsv", "seed=2")["runs"][0]["dir"])


def test_methods_meet_each_other_whatever_controls_there_are(job):
    result = command_json(f"run job.yaml {QUICK} method=[gated,selective] controls=[text_only,permuted]")["comparison"]
    assert pairs(result, "methods") == [("selective", "gated")] and list(result["verdicts"]) == ["gated", "selective"]
    assert pairs(command_json("compare --baseline selective"), "baseline") == [("gated", "selective")]
    with pytest.raises(InputError, match="Did you mean 'selective'"):
        names("--baseline selectiv")


def test_files_of_one_name_are_its_seeds(files):
    result = command_json(f"compare {files}")
    assert [system["seeds"] for system in result["systems"]] == [[1, 2]] * 3
    assert [(test["system"], test["against"], test["significant"]) for test in result["tests"]] == [
        ("imco", "transformer", True),
        ("ours_50%", "transformer", False),
        ("ours_50%", "imco", True),
    ]
    low, high = result["systems"][0]["intervals"]["test"]
    assert low < result["systems"][0]["scores"]["test"]["bleu"]["mean"] < high


def test_each_sentences_scores_as_a_file(files):
    command(f"compare {files} --sentences rows.tsv --metrics bleu,ter")
    rows = list(csv.DictReader(io.StringIO(Path("rows.tsv").read_text()), delimiter="\t"))
    assert len(rows) == 6 * 40 and (rows[40]["system"], rows[40]["seed"], rows[40]["row"]) == ("transformer", "2", "1")
    for row in rows:
        assert float(row["bleu"]) == pytest.approx(sentence_bleu(row["hypothesis"], [row["reference"]]).score, abs=1e-4)
        assert (float(row["ter"]) == 0) == (row["hypothesis"] == row["reference"])


def test_the_latex_table_marks_the_best_and_the_significant(files):
    lines = command(f"compare {files} --format latex --metrics bleu,ter --name 'transformer=Text only'").splitlines()
    rows = {line.split(" & ")[0]: line.split(" & ")[1:] for line in lines if " & " in line}
    assert list(rows)[2:] == ["Text only", "ImCo", r"ours\_50\%"] and "BLEU" in rows["System"][0]
    assert [name for name, cells in rows.items() if all(r"\textbf" in cell for cell in cells)] == ["ImCo"]
    assert [name for name, cells in rows.items() if r"\dagger" in "".join(cells)] == ["ImCo"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("metrics", ["bleu", "bleu,chrf,ter"])
def test_the_latex_table_fits_a_two_column_page(files, metrics):
    table = command(
        f"compare {files} --format latex --metrics {metrics} --name", "imco=[A] <very> long & odd_name " * 6
    )
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}Text."
    Path("paper.tex").write_text(f"{preamble}\n{table}\n\\end{{document}}\n")
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"], text=True)
    assert "Output written" in log and "Overfull" not in log


def test_users_text_stays_text_in_tables():
    tables = [Table("Scores", ["system", "bleu"], [["=SUM(A1) <b>50%_|[red]", "-1.50 ± 0.20"]])]
    row = list(csv.reader(io.StringIO(render(tables, [], "csv"))))[1]
    assert row == ["Scores", "'=SUM(A1) <b>50%_|[red]", "bleu", "-1.50", "0.20"]
    assert r"\<b\>50%\_\|\[red\]" in render(tables, [], "markdown")
    assert "<b>50%_|[red]" in render(tables, [], "text")


def test_the_report_in_a_browser(small, toy):
    test, workspace = small.parent / "test.tsv", small.parent / "workspace"
    test.write_text(test.read_text().replace(" is a ", " <script>document.title='ran'</script> "))
    overrides = ["method=imco", "controls=text_only", "seed=[1,2]", "train.max_updates=40", *with_clip(toy)]
    result = cli_json("run", small, *overrides, "--inline", "--workspace", workspace)
    assert len(mlflow_runs(workspace)) == 5 and list(workspace.glob("mlartifacts/*/artifacts/report.html"))
    assert r"$\pm$" in cli("compare", *(run["dir"] for run in result["runs"]), "--format", "latex").stdout
    figures = list(Path(result["report"]).parent.glob("figures/*.pdf"))
    assert len(figures) == Path(result["report"]).read_text().count("data:image/png")
    assert all(b"/Type3" not in figure.read_bytes() for figure in figures)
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
