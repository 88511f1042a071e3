"""`ray job submit` to two nodes on loopback, with a real MLflow server and a real S3 server."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen
from zipfile import ZipFile

import pytest
import yaml

from helpers import (
    MMTLAB,
    ROOT,
    assert_same_weights,
    background,
    free_port,
    mlflow_runs,
    mlflow_server,
    wait_for,
    with_clip,
)
from mmtlab.engines.ray_start import LOCAL
from mmtlab.files import write_text

pytestmark = pytest.mark.timeout(900)


class Cluster:
    def __init__(self, process, folder: Path, env: dict[str, str], port: int):
        self.process, self.folder, self.env, self.port = process, folder, env, port

    def submit(self, *arguments, meanwhile=lambda: None) -> dict:
        ray, log = Path(sys.executable).with_name("ray"), self.folder / f"{secrets.token_hex(4)}.log"
        command = [
            ray,
            "job",
            "submit",
            "--address",
            f"http://127.0.0.1:{self.port}",
            "--runtime-env",
            "jobs/runtime_env.yaml",
            "--",
            *MMTLAB,
            *arguments,
            "--json",
        ]
        with background(command, log, cwd=ROOT, env=self.env) as process:
            meanwhile()
            assert process.wait(600) == 0, log.read_text()[-4000:]
        return json.loads([line for line in log.read_text().splitlines() if line.startswith('{"')][-1])

    def replace_second_node(self) -> None:
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()


@pytest.fixture
def cluster(tmp_path):
    port, s3 = free_port(), f"http://127.0.0.1:{free_port()}"
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as home,
        mlflow_server(tmp_path) as (_, tracking),
        background(
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", s3.rpartition(":")[2]],
            tmp_path / "s3.log",
            s3,
        ),
    ):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray would ask cloud metadata addresses
        env = os.environ | LOCAL | {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16), "MLFLOW_TRACKING_URI": tracking}
        env |= {"AWS_ENDPOINT_URL": s3, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        env |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        urlopen(Request(f"{s3}/lab", method="PUT"))
        command = [sys.executable, Path(__file__).with_name("loopback_cluster.py"), tmp_path, port]
        with background(command, tmp_path / "ray.log", env=env, stdin=subprocess.PIPE) as process:
            wait_for(lambda: (tmp_path / "up").exists() or process.poll() is not None)
            assert process.poll() is None, (tmp_path / "ray.log").read_text()
            yield Cluster(process, tmp_path, env, port)


def test_only_code_and_settings_are_uploaded(tmp_path):
    from ray._private.runtime_env.packaging import create_package

    wanted = {"platform/mmtlab/hub.py", "jobs/imco/table1.yaml", "search_spaces/gate.yaml"}
    for name in (*wanted, ".venv/bin/python", "data/train.en", "workspace/mlflow.db", "platform/__pycache__/a.pyc"):
        write_text(tmp_path / "repository" / name, "x")
    excludes = yaml.safe_load((ROOT / "jobs/runtime_env.yaml").read_text())["excludes"]
    create_package(str(tmp_path / "repository"), tmp_path / "upload.zip", include_gitignore=True, excludes=excludes)
    assert set(ZipFile(tmp_path / "upload.zip").namelist()) == wanted


@pytest.mark.parametrize("submitted", [True, False])
def test_a_submitted_job_outlasts_its_upload(small, tmp_path, submitted):
    """Another node on the driver's machine deletes the upload at a time of its own."""
    upload, scratch = tmp_path / "upload", tmp_path / "scratch"
    shutil.copytree(ROOT / "platform/mmtlab", upload / "mmtlab")
    scratch.mkdir()
    script = f"""
import shutil
import mmtlab.job.load
shutil.rmtree({str(upload)!r})
import mmtlab.engines.resources
print(mmtlab.job.load.load_jobs({str(small)!r}, ["method=imco"])[0].fusion.module)
"""
    env = os.environ | {"PYTHONPATH": str(upload), "TMPDIR": str(scratch)}
    if submitted:
        env["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps({"runtime_env": {"working_dir": "gcs://upload.zip"}})
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == ("imco\n" if submitted else ""), done.stderr
    assert ("No module named 'mmtlab.engines'" in done.stderr) != submitted
    assert not list(scratch.iterdir())


@pytest.mark.slow
def test_a_job_and_a_sweep_on_s3(cluster, small, toy):
    common = ["method=imco", *with_clip(toy), "--workspace", "s3://lab/workspace"]
    run = cluster.submit("run", small, "train.workers=2", *common)["runs"][0]
    assert run["model"].startswith("s3://lab/workspace/runs/") and "bleu" in run["scores"]["mine"]
    assert all(
        list(cluster.folder.glob(f"cache-{node}/*/features/*/patches/*.safetensors")) for node in ("head", "second")
    )

    sweep = cluster.submit("sweep", small, "search_spaces/imco.yaml", "sweep.trials=3", "sweep.prune=false", *common)
    assert [trial["state"] for trial in sweep["trials"]] == ["complete"] * 3 and len(sweep["best"]["params"]) == 5
    runs = mlflow_runs(cluster.env["MLFLOW_TRACKING_URI"])
    assert [run.info.status for run in runs] == ["FINISHED"] * 5
    assert len({run.data.params["gate.gamma"] for run in runs if "mlflow.parentRunId" in run.data.tags}) == 3


@pytest.mark.slow
def test_a_dead_node_and_a_users_class_on_a_shared_folder(cluster, small, toy):
    here = small.parent
    (here / "film.py").write_text((ROOT / "docs/examples/film.py").read_text())
    overrides = [
        f"fusion.module={here}/film.py:Film",
        *with_clip(toy),
        "train.workers=2",
        "train.max_updates=1500",
        "train.validate_every=500",
        "train.checkpoint_seconds=0.3",
    ]

    def kill_a_node():
        wait_for(lambda: list(here.glob("broken/runs/*/checkpoints/update-*")))
        cluster.replace_second_node()

    broken = cluster.submit("run", small, *overrides, "--workspace", here / "broken", meanwhile=kill_a_node)["runs"][0]
    unbroken = cluster.submit("run", small, *overrides, "--workspace", here / "unbroken")["runs"][0]
    assert 0 < broken["resumed_from"] < 1500
    assert_same_weights(broken, unbroken)
    sweep = cluster.submit(
        "sweep", small, "search_spaces/recipe.yaml", "sweep.trials=2", "--workspace", here / "unbroken"
    )
    assert Path(sweep["best"]["job"]).is_file()
