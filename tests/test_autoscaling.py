"""Ray's real autoscalers on loopback, with workers that start at zero."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from autoscaling_cluster import UNSHARE
from helpers import ROOT, background, wait_for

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


@pytest.mark.parametrize("kind", [["--v2"], ["--hide-node-types"]], ids=["launcher", "no node types"])
def test_a_head_with_cores_does_not_take_the_work_of_gpu_workers(tmp_path, kind):
    with autoscaling(tmp_path, "--head-cpus=2", "--cpu-workers=0", "--gpu-workers=1", *kind) as cluster:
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
    assert "at most 1." in found["too many"] or "has 3 core(s) and 1 GPU(s)" in found["too many"]
    assert "cannot see /absent/images" in found["unseen"]
    assert found["trials"] == 0.5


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
