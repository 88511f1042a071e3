"""Ray's real autoscalers on loopback, with workers that start at zero."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from autoscaling_cluster import UNSHARE
from helpers import MMTLAB, ROOT, background, wait_for, with_clip

pytestmark = pytest.mark.timeout(900)

PRELUDE = """
import json, os, ray
from mmtlab.engines.engine import Task
from mmtlab.engines.ray_engine import RayEngine
from mmtlab.engines.resources import Demand
from mmtlab.errors import InputError
from mmtlab.workspace import Workspace

def refusal(call):
    try:
        call()
    except InputError as error:
        return str(error)

def outcomes(tasks):
    return [str(outcome) for _, outcome in engine.execute(tasks, print)]

def nodes():
    return sorted((node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in ray.nodes())

found = {}
with RayEngine(os.environ["MMTLAB_TEST_HEAD"], Workspace.at("workspace")) as engine:
"""


@dataclass
class Cluster:
    folder: Path
    env: dict[str, str]

    def drive(self, *lines: str) -> tuple[dict, str]:
        """Run lines with an engine that has joined the cluster. Returns what they put in `found`, and the messages."""
        program = PRELUDE + "".join(f"    {line}\n" for line in lines) + "print(json.dumps(found))"
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=400
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return json.loads(done.stdout.splitlines()[-1]), done.stderr

    def submit(self, *arguments) -> tuple[dict | None, str]:
        """The command's JSON, if it succeeded, and the job's log."""
        submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--runtime-env", "jobs/runtime_env.yaml"]
        options = ["tracking.enabled=false", "--workspace", self.folder / "workspace", "--json"]
        done = subprocess.run(
            [*submit, "--", *MMTLAB, *arguments, *options], cwd=ROOT, env=self.env, capture_output=True, text=True
        )
        log = done.stdout + "".join(line for line in done.stderr.splitlines(True) if " INFO " not in line)
        assert "Traceback" not in log, log[-4000:]
        printed = [json.loads(line) for line in log.splitlines() if line.startswith('{"')]
        return printed[-1] if done.returncode == 0 else None, log

    def launched(self) -> list[str]:
        """The type of each node that the autoscaler has added."""
        return re.findall(r"Adding \d+ node\(s\) of type (\w+)", (self.folder / "logs/monitor.log").read_text())


@contextmanager
def autoscaling(folder: Path, *options: str):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("`unshare --pid` is not permitted here, and only that is sure to end the autoscaler's nodes")
    command = [sys.executable, ROOT / "tests/autoscaling_cluster.py", folder, "--round-seconds=1", *options]
    with background(command, folder / "cluster.log") as process:
        try:
            wait_for(lambda: (folder / "env").exists() or process.poll() is not None)
            assert process.poll() is None, (folder / "cluster.log").read_text()
            exports = (shlex.split(line)[1] for line in (folder / "env").read_text().splitlines())
            yield Cluster(folder, os.environ | dict(export.split("=", 1) for export in exports))
        finally:
            process.terminate()
            process.wait(60)


def test_a_submitted_job_starts_workers_by_the_launchers_node_types(tmp_path, small, toy):
    """The head has no cores. On CPU the job ends. Left to choose, it takes the GPU node, whose GPU is not real."""
    with autoscaling(tmp_path, "--v2", "--cpu-workers=1", "--gpu-workers=1") as cluster:
        result, log = cluster.submit("run", small, "method=gated", *with_clip(toy), "train.gpus=0")
        assert result and result["runs"][0]["scores"]["mine"]["rows"] == 7, log
        assert "waiting for 1 worker(s) with 1 core(s)" in log and cluster.launched()[0] == "cpu"

        result, log = cluster.submit("run", small)
        assert cluster.launched() == ["cpu", "gpu"]
        if not torch.cuda.is_available():
            assert result is None and "was asked to work on its GPU" in log, log


def test_a_submitted_sweep_starts_workers_without_node_types(tmp_path, small):
    with autoscaling(tmp_path, "--hide-node-types") as cluster:
        result, log = cluster.submit("sweep", small, "search_spaces/recipe.yaml", "sweep.trials=2", "sweep.prune=false")
        assert result and [trial["state"] for trial in result["trials"]] == ["complete"] * 2, log
        assert "the autoscaler has no GPU to add, so the work runs on CPU" in log
        assert cluster.launched() == ["cpu", "cpu"]  # the second for a trial that Tune kept waiting


def test_a_head_with_cores_does_not_take_the_work_of_gpu_workers(tmp_path):
    options = ["--hide-node-types", "--head-cpus=2", "--cpu-workers=0", "--gpu-workers=1"]
    with autoscaling(tmp_path, *options) as cluster:
        found, messages = cluster.drive(
            "found['outcomes'] = outcomes([Task('train', lambda worker: worker.device.type, Demand())])",
            "found['nodes'] = nodes()",
            "found['too many'] = refusal(lambda: engine.admit([Demand(workers=2)], []))",
            "found['unseen'] = refusal(lambda: engine.admit([Demand()], ['/absent/images']))",
            "found['trials'] = engine.slot(Demand(per_gpu=2)).gpus",
        )
    assert "train: waiting for 1 worker(s) with 1 GPU" in messages
    assert found["nodes"] == [[1, 1], [2, 0]]
    assert found["outcomes"] == ["cuda"] or "was asked to work on its GPU" in found["outcomes"][0]
    assert "has 3 core(s) and 1 GPU(s)" in found["too many"]
    assert "cannot see /absent/images" in found["unseen"]
    assert found["trials"] == 0.5


@pytest.mark.slow
def test_an_autoscaler_without_node_types_is_asked_for_more_than_is_up(tmp_path):
    meet = "lambda worker: [(met / str(os.getpid())).touch(), wait_for_two()] and worker.device.type"
    with autoscaling(tmp_path, "--hide-node-types", "--v2") as cluster:
        found, messages = cluster.drive(
            "import time, pathlib",
            "met = pathlib.Path('met').resolve(); met.mkdir()",
            "def wait_for_two():",
            "    while len(list(met.iterdir())) < 2: time.sleep(0.1)",
            "found['at once'] = engine.slot(Demand(per_gpu=2)).at_once",
            "found['first'] = nodes()",
            f"found['outcomes'] = outcomes([Task('train', {meet}, Demand())] * 2)",
            "found['too large'] = refusal(lambda: engine.admit([Demand(cpus=64)], []))",
        )
    assert "the autoscaler has no GPU to add, so the work runs on CPU" in messages
    assert found["first"] == [[0, 0], [1, 0]] and found["at once"] > 1
    assert found["outcomes"] == ["cpu", "cpu"]
    assert "64 core(s)" in found["too large"] and "has 2 core(s) and 0 GPU(s)" in found["too large"]
