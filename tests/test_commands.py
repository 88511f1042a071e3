"""Finding, scoring and tidying what a workspace holds, and what `check` rehearses."""

import shutil
import time
from pathlib import Path
from statistics import fmean

import pytest

import mmtlab
import tiny_models
from helpers import ROOT, command, command_json, run_inline, with_clip, write_small_job
from mmtlab import InputError, RunError, progress
from mmtlab.workspace import Workspace

BROKEN_FUSION = """
from mmtlab.model.fusions import Fusion, Memory

class Broken(Fusion):
    def forward(self, text, mask, images):
        return Memory(text + images.real, mask)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory, toy):
    """A workspace with two seeds of gated, two settings of transformer, and a failed run."""
    job = write_small_job(tmp_path_factory.mktemp("lab"))
    gated = run_inline(job, "method=gated", "seed=[1,2]", "train.max_updates=80", *with_clip(toy))["runs"]
    for rate in (0.005, 0.001):
        run_inline(job, f"train.lr={rate}")
    with pytest.raises(RunError):
        run_inline(job, "method=rdrop", "train.lr=1e30")
    return job, job.parent / "workspace", gated


def test_list_groups_seeds_and_tells_runs_apart(lab, toy):
    _, workspace, gated = lab
    listed = command_json("list", "--workspace", workspace)
    runs = {run["name"]: run for run in listed["runs"]}
    assert (runs["gated"]["seeds"], runs["gated"]["state"], runs["rdrop"]["state"]) == ([1, 2], "done", "failed")
    assert runs["gated"]["scores"]["mine"]["bleu"]["mean"] == fmean(run["scores"]["mine"]["bleu"] for run in gated)
    on_disk = sum(file.stat().st_size for file in workspace.glob("runs/gated-*/**/*") if file.is_file())
    assert runs["gated"]["bytes"] == on_disk
    twins = [run for name, run in runs.items() if name.startswith("transformer-")]
    assert sorted(run["settings"]["train.lr"] for run in twins) == [0.001, 0.005]
    assert "model.width" not in twins[0]["settings"]
    (store,) = listed["stores"]
    assert (store["kind"], store["model"], store["items"]) == ("features", str(toy.parent / "clip"), 54)
    text = command("list", "--workspace", workspace).stdout
    assert "train.lr=0.001" in text and "rdrop, seed 1: The loss became NaN" in text


def test_list_opens_a_format_1_workspace_and_an_empty_one(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "old")
    listed = command_json("list", "--workspace", tmp_path / "old/workspace")
    assert [(run["name"], run["state"]) for run in listed["runs"]] == [("imco", "1 done, 1 interrupted")]
    assert [Path(store["model"]).name for store in listed["stores"]] == ["encoder", "retrieval"]
    assert "nothing in" in command("list", "--workspace", tmp_path / "new").stdout and not (tmp_path / "new").exists()


def test_models_by_name(lab, capsys):
    _, workspace, gated = lab

    def folders(name):
        return [str(folder) for folder in mmtlab.load(name, workspace=workspace).folders]

    assert folders("gated-seed2") == folders(Path(gated[1]["dir"]).name) == [gated[1]["model"]]
    assert "ensemble" not in capsys.readouterr().err
    assert folders("gated") == [run["model"] for run in gated] and "An ensemble of 2" in capsys.readouterr().err
    for run in command_json("list", "--workspace", workspace)["runs"]:
        assert run["state"] == "failed" or len(folders(run["name"])) == len(run["seeds"])
    for name, message in [
        ("transformer", "different settings. Choose from: transformer-"),
        ("gatd", "Did you mean 'gated'"),
        ("rdrop", "no trained model"),
    ]:
        with pytest.raises(InputError, match=message):
            folders(name)
    with pytest.raises(InputError, match="stands for 2 seeds"):
        command("register", "gated", "--name", "mine", "--workspace", workspace)


def test_evaluate_needs_the_model_folder_alone(lab, tmp_path):
    job, workspace, (run, _) = lab
    shutil.copytree(run["model"], tmp_path / "model")
    arguments = ["--test", job.parent / "test.tsv", "--output", tmp_path / "out.de"]
    with pytest.raises(InputError, match="7 of 7 images are missing.*--images"):
        command("evaluate", tmp_path / "model", *arguments)
    alone = command_json("evaluate", tmp_path / "model", *arguments, "--images", job.parent / "images")
    assert alone["scores"]["test"]["bleu"] == run["scores"]["mine"]["bleu"] > 0
    assert (tmp_path / "out.de").read_text() == Path(run["translations"]["mine"]).read_text()
    assert alone["probes"]["test"]["shuffled"] == run["probes"]["mine"]["shuffled"]
    with pytest.raises(InputError, match="is a folder"):
        command("evaluate", "gated-seed1", *arguments[:3], tmp_path / "model", "--workspace", workspace)
    by_name = command("evaluate", "gated-seed1", *arguments, "--workspace", workspace).stdout
    assert f"{run['scores']['mine']['bleu']:.2f}" in by_name


def test_results_as_a_data_frame(lab, tmp_path):
    _, workspace, gated = lab
    frame = mmtlab.results(workspace)
    mine = frame[(frame.method == "gated") & (frame.split == "mine")]
    assert len(frame) == 8 and list(mine.bleu) == [run["scores"]["mine"]["bleu"] for run in gated]
    assert set(frame["train.lr"]) == {0.001, 0.005} and mine["shuffled.bleu"].notna().all()
    assert list(mmtlab.results(tmp_path).bleu) == []


def test_run_ends_with_means_over_seeds(lab, toy):
    job, workspace, gated = lab
    overrides = ["method=gated", "seed=[1,2]", "train.max_updates=80", "tracking.enabled=false", *with_clip(toy)]
    text = command("run", job, *overrides, "--inline", "--workspace", workspace).stdout
    (row,) = [line.split() for line in text.splitlines() if line.split()[:3] == ["gated", "2", "mine"]]
    assert row[3:5] == [f"{fmean(run['scores']['mine']['bleu'] for run in gated):.2f}", "±"]


def test_clean_asks_and_spares_models_and_drawn_images(lab, tmp_path):
    workspace = shutil.copytree(lab[1], tmp_path / "workspace")
    (run,) = workspace.glob("runs/gated-seed1-*")
    (failed,) = workspace.glob("runs/rdrop-*")
    spent = [workspace / "logs/ray-1/driver.log", run / "checkpoints/update-1", run / ".0123456789ab.model/a"]
    drawn = workspace / "images/generator/ab/abc.png"
    for file in (*spent, drawn, failed / "checkpoints/update-1"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("12345")

    def files():
        return {file for file in workspace.rglob("*") if file.is_file() and file.parent.name != "locks"}

    before = files()
    for answer in ("", "n\n"):
        asked = command("clean", "--workspace", workspace, input=answer)
        assert "Delete these?" in asked.stderr and "Nothing was deleted" in asked.stdout and files() == before
    with Workspace.at(workspace).lock("busy"), pytest.raises(InputError, match="Another command"):
        command("clean", "--yes", "--workspace", workspace)
    kept = {file for run in workspace.glob("runs/*/model") for file in run.parent.glob("checkpoints/*.safetensors")}
    size = 15 + sum(file.stat().st_size for file in kept)
    assert command_json("clean", "--workspace", workspace, input="y\n")["bytes"] == size
    assert before - files() == {*spent, *kept}
    command("clean", "--features", "--yes", "--workspace", workspace)
    assert drawn.exists() and not list(workspace.glob("features/*")) and (run / "model/model.safetensors").exists()
    command("clean", "--images", "--yes", "--workspace", workspace)
    assert not drawn.exists()


def test_a_log_gets_whole_lines_of_progress_while_a_step_is_slow(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.05)
    with progress.bar("train", 10, "updates") as bar:
        bar.update(3)
        logged = ""
        while logged.count("\n") < 2:
            time.sleep(0.01)
            logged += capsys.readouterr().err
    assert "\r" not in logged and all(line.startswith("train: 3/10 [") for line in logged.splitlines()[1:2])


@pytest.mark.parametrize("verb", ["check", "run"])
def test_a_fusion_that_cannot_run_is_refused_before_anything_is_drawn(small, toy, verb):
    here = small.parent
    (here / "broken.py").write_text(BROKEN_FUSION)
    overrides = [f"fusion.module={here}/broken.py:Broken", "vision.images=both", "tracking.enabled=false"]
    overrides += [*with_clip(toy), *tiny_models.sdxl(here), *(["--inline"] if verb == "run" else [])]
    with pytest.raises(InputError, match=r"cannot take a step. RuntimeError: .*size.*\.py, line 6"):
        command(verb, small, *overrides, "--workspace", here / "w")
    assert not list(here.glob("w/images/**/*.png")) and not list(here.glob("w/features/*"))


def test_check_catches_a_decoder_that_cannot_run(small):
    import transformers

    encoder, decoder = (tiny_models.language_model(family, small.parent / family) for family in ("mt5", "llama"))
    config = transformers.GPT2Config(vocab_size=500, n_embd=16, n_layer=1, n_head=2, n_positions=8)  # too few positions
    transformers.GPT2LMHeadModel(config).save_pretrained(decoder)
    with pytest.raises(InputError, match="cannot take a step"):
        command("check", small, f"pretrained={{encoder: {encoder}, decoder: {decoder}}}", "--workspace", small.parent)


def test_checks_disk_figures_are_those_of_the_real_network(small):
    encoder, decoder = (tiny_models.language_model(family, small.parent / family) for family in ("mt5", "llama"))
    overrides = [f"pretrained={{encoder: {encoder}, decoder: {decoder}}}", "tracking.enabled=false"]
    checked = command_json("check", small, *overrides, "--workspace", small.parent / "workspace")
    (run,) = run_inline(small, *overrides)["runs"]
    weights = Path(run["model"], "model.safetensors").stat().st_size
    assert checked["runs"][0]["parameters"] == run["parameters"] and checked["runs"][0]["peak_memory_bytes"] > weights
    # The model, two checkpoints of weights and both moments, and a snapshot for each of the three validations.
    assert checked["disk_bytes"]["training"] == pytest.approx((1 + 2 * 3 + 3) * weights, rel=0.1)
