"""Workspaces and their MLflow mirror, under the mishaps that users have."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

import mmtlab
from bench import end_tree
from helpers import (
    IMCO_AS_RELEASED,
    MMTLAB,
    ROOT,
    background,
    cli,
    cli_json,
    free_port,
    mlflow_runs,
    mlflow_server,
    run_inline,
    wait_for,
)
from mmtlab import InputError


def test_two_jobs_at_once_in_a_new_workspace_which_is_then_moved(small):
    here = small.parent
    arguments = ["run", small, "--inline", "--workspace", here / "new place"]
    with (
        background([*MMTLAB, *arguments, "seed=[1,2]"], here / "log") as first,
        background([*MMTLAB, *arguments, "seed=[2,3]"], here / "log") as second,
    ):
        assert (first.wait(300), second.wait(300)) == (0, 0), (here / "log").read_text()
    (here / "new place").rename(here / "moved")
    runs = cli_json("run", small, "seed=[1,2,3,4]", "--inline", "--workspace", here / "moved")["runs"]
    assert [run["resumed_from"] for run in runs] == [12, 12, 12, 0] and not (here / "new place").exists()
    tracked = mlflow_runs(here / "moved")
    assert [run.info.status for run in tracked] == ["FINISHED"] * 4
    assert all(Path(run.info.artifact_uri.removeprefix("file://"), "mine.de").is_file() for run in tracked)

    port = free_port()
    with background(
        [*MMTLAB, "ui", "--port", port, "--workspace", here / "moved"], here / "log", f"http://127.0.0.1:{port}/health"
    ):
        assert (
            b"FINISHED"
            in urlopen(f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={tracked[0].info.run_id}").read()
        )


def test_another_setting_overwrites_nothing(small):
    first, rate, beam = (
        run_inline(small, *change)["runs"][0] for change in ([], ["train.lr=0.001"], ["evaluate.beam=1"])
    )
    assert rate["dir"] != first["dir"] == beam["dir"] and (rate["resumed_from"], beam["resumed_from"]) == (0, 12)
    assert len({Path(run["translations"]["mine"]).resolve(strict=True) for run in (first, rate, beam)}) == 3
    assert (
        run_inline(Path(first["dir"], "job.yaml"), workspace=small.parent / "workspace")["runs"][0]["dir"]
        == first["dir"]
    )


def test_a_dead_tracking_server_costs_nothing_and_no_secret_is_kept(small):
    here, port = small.parent, free_port()
    arguments = [
        "run",
        small,
        "--inline",
        "train.max_updates=1500",
        "train.validate_every=100",
        "--workspace",
        here / "w",
    ]
    arguments.append(f"tracking.uri=http://me:hunter2@127.0.0.1:{port}")
    env = os.environ | {"HF_TOKEN": "hf_hunter2", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    with (
        mlflow_server(here, port) as (server, url),
        background([*MMTLAB, *arguments], here / "log", env=env) as process,
    ):
        wait_for(lambda: any(run.data.metrics for run in mlflow_runs(url)))
        end_tree(server.pid)
        assert process.wait(300) == 0
    assert "MLflow failed" in (here / "log").read_text() and list(here.glob("w/runs/*/results.json"))
    with mlflow_server(here, port):
        cli(*arguments, env=env)
        (run,) = mlflow_runs(url)
    assert run.info.status == "FINISHED" and "mine.bleu" in run.data.metrics
    assert not [file for file in here.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


def test_inline_needs_neither_ray_nor_mlflow_and_help_needs_no_torch(small):
    def blocked(modules, *arguments):
        program = f"import sys; sys.modules.update(dict.fromkeys({modules})); from mmtlab.cli import main; main()"
        return subprocess.run(
            [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True, cwd=small.parent
        )

    assert "BLEU" in blocked(["ray", "mlflow"], "run", small, "--inline", "tracking.enabled=false").stdout
    assert "translate" in blocked(["torch", "numpy", "pydantic"], "--help").stdout
    assert "BLEU" in blocked(["ray", "mlflow", "torch"], "run", small, "tracking.enabled=false").stdout  # finished


def test_format_1_still_opens(tmp_path):
    """tests/stored/format-1 was written by the first release and is never made again."""
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path, dirs_exist_ok=True)
    result = run_inline(tmp_path / "job.yaml", *IMCO_AS_RELEASED)
    finished, interrupted = result["runs"]
    assert (
        result["work"]["items_extracted"] == 0
        and finished["resumed_from"] == 150
        and 0 < interrupted["resumed_from"] < 150
    )
    assert interrupted["valid_nll"] == pytest.approx(finished["valid_nll"], rel=0.3)
    stored = [json.loads(file.read_text()) for file in Path(finished["dir"]).glob("evaluations/*/mine.json")]
    (rows,) = [rows for rows in stored if "real_only" in rows["probes"]]
    images = [tmp_path / f"images/test{row}.png" for row in range(7)]
    assert mmtlab.load(finished["model"]).translate(rows["sources"], images) == rows["probes"]["real_only"][0]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="newer mmtlab"):
        mmtlab.load(tmp_path)
