"""Whatever is missing or damaged is made again, and nothing is stored under the wrong name."""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import mmtlab
import tiny_models
from helpers import (
    IMCO_AS_RELEASED,
    assert_same_weights,
    cli,
    mlflow_runs,
    run_inline,
    stamps,
    with_clip,
    write_small_job,
)
from mmtlab import InputError, RunError
from mmtlab.commands.ui import ui_command
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.resources import Demand
from mmtlab.files import atomic
from mmtlab.job.load import load_jobs
from mmtlab.runs.plan import Planner
from mmtlab.stages.extract import extract
from mmtlab.workspace import Workspace

WEIGHTS = "runs/*/model/model.safetensors"


def cut(file: Path) -> None:
    os.truncate(file, file.stat().st_size * 2 // 3)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, toy):
    """A finished multimodal job, and the means to run it again in another workspace."""
    job = write_small_job(tmp_path_factory.mktemp("finished"))

    def run(workspace: Path, *overrides: str) -> dict:
        return run_inline(job, "method=gated", *with_clip(toy), *overrides, workspace=workspace)

    return run, job.parent / "workspace", run(job.parent / "workspace")["runs"][0]


@pytest.mark.parametrize("spoil", [Path.unlink, cut])
@pytest.mark.parametrize(
    ("pattern", "trains_again"),
    [
        ("runs/*/model/model.json", True),
        (WEIGHTS, True),
        ("runs/*/model/target.bpe", True),
        ("runs/*/training.json", False),
        ("runs/*/versions.json", False),
        ("runs/*/job.yaml", False),
        ("runs/*/results.json", False),
        ("runs/*/evaluations/*/results.json", False),
        ("runs/*/evaluations/*/mine.json", False),
        ("runs/*/evaluations/*/mine.de", False),
    ],
)
def test_a_runs_lost_file_is_made_again(finished, tmp_path, pattern, trains_again, spoil):
    run, original, first = finished
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    (file,), trained = tmp_path.glob(pattern), stamps(tmp_path, WEIGHTS)
    size = file.stat().st_size
    spoil(file)
    (second,) = run(tmp_path)["runs"]
    assert second["scores"] == first["scores"] and (stamps(tmp_path, WEIGHTS) != trained) == trains_again
    assert file.stat().st_size > 0.9 * size
    assert_same_weights(first, second)
    everything = stamps(tmp_path, "runs/**/*.*")
    assert run(tmp_path)["runs"][0]["resumed_from"] == 12 and stamps(tmp_path, "runs/**/*.*") == everything


@pytest.mark.parametrize("spoil", [Path.unlink, cut])
@pytest.mark.parametrize(
    "pattern", ["features/*/pooled/*.safetensors", "features/*/pooled/*.json", "subwords/*/source.bpe", "cache/*.json"]
)
def test_a_lost_input_is_made_again(finished, tmp_path, pattern, spoil):
    run, original, first = finished
    shutil.copytree(original, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs"))
    spoil(*tmp_path.glob(pattern))
    result = run(tmp_path)
    assert result["work"]["items_extracted"] == (54 if "features" in pattern else 0)
    assert_same_weights(first, result["runs"][0])


def test_a_cut_drawn_image_is_drawn_again(small, toy):
    overrides = ["method=imco", *with_clip(toy), *tiny_models.sdxl(small.parent), "imagine.steps=2", "imagine.batch=32"]
    run_inline(small, *overrides, until="imagine")
    cut(next(small.parent.glob("workspace/images/*/*/*.png")))
    assert run_inline(small, *overrides, until="imagine")["work"]["images_drawn"] == 1


def test_a_cut_checkpoint_starts_the_training_again(tmp_path, capsys):
    shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path, dirs_exist_ok=True)
    cut(*tmp_path.glob("workspace/runs/*/checkpoints/update-*"))
    (run,) = run_inline(tmp_path / "job.yaml", "seed=2", *IMCO_AS_RELEASED)["runs"]
    assert (run["resumed_from"], run["updates"]) == (0, 150) and "is damaged" in capsys.readouterr().err


def test_a_lost_mlflow_database_is_made_again(small):
    workspace = small.parent / "workspace"

    def mirrored():
        return sorted((run.info.run_name, run.info.status, *run.data.metrics) for run in mlflow_runs(workspace))

    def run(*overrides):
        """MLflow keeps a database open for as long as its process lives."""
        cli("run", small, *overrides, "--inline", "--workspace", workspace)

    run("seed=[1,2]")
    whole = mirrored()
    assert len(whole) == 2 and "mine.bleu" in whole[0]
    workspace = workspace.rename(small.parent / "second")
    (workspace / "mlflow.db").unlink()
    run("seed=[1,2]")
    assert mirrored() == whole
    workspace = workspace.rename(small.parent / "third")
    cut(workspace / "mlflow.db")
    ui_command(Workspace.at(workspace), 5000)
    assert mirrored() == whole and len(list(workspace.glob("mlflow-damaged-*.db"))) == 1


def test_atomic_replaces_a_folder_and_syncs_before_it_renames(tmp_path, monkeypatch):
    target, calls = tmp_path / "folder", []
    target.mkdir()
    (target / "old").touch()
    for name in ("fsync", "replace"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *arguments, real=real: (calls.append(real.__name__), real(*arguments)))
    with atomic(target) as partial:
        partial.mkdir()
        (partial / "new").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["folder", "new"]
    assert calls == ["fsync", "fsync", "replace", "replace"]
    with pytest.raises(IsADirectoryError), atomic(target) as partial:  # a file never takes a folder's place
        partial.touch()
    assert (target / "new").exists()


@pytest.mark.parametrize("changed", ["image", "encoder"])
def test_a_file_edited_after_planning_is_never_stored_under_its_old_digest(small, toy, changed):
    here, workspace = small.parent, Workspace.at(small.parent / "workspace")
    shutil.copytree(toy.parent / "clip", here / "clip")
    runs = Planner(workspace).plan(load_jobs(small, ["method=gated", f"vision.encoder={here}/clip"]))
    if changed == "image":
        Image.new("RGB", (9, 9), "red").save(here / "images/train5.png")
    else:
        config = here / "clip/open_clip_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"preprocess_cfg": {"mean": [0, 0, 0]}}))
    with pytest.raises(InputError, match=f"{'train5.png' if changed == 'image' else 'clip'} changed while"):
        extract(runs, InlineEngine(workspace), Demand())
    assert not list(here.glob("workspace/features/*/*/*.safetensors"))


def test_one_scoring_failure_spares_the_other_runs(small):
    """A file stands where the first run's evaluations must go."""
    first = run_inline(small, until="train")["runs"][0]
    Path(first["dir"], "evaluations").touch()
    with pytest.raises(RunError, match="transformer-seed1: .*evaluations") as failure:
        run_inline(small, "seed=[1,2]")
    assert "seed2" not in str(failure.value)
    assert list(mmtlab.results(small.parent / "workspace").seed) == [2, 2]
