"""A workspace on a real S3 server, seen from two nodes that each have a cache of their own."""

import pickle
import sys
from pathlib import Path
from urllib.request import Request, urlopen
from uuid import uuid4

import pytest

import mmtlab
from helpers import CPU, assert_same_weights, background, command, command_json, free_port, run_inline, with_clip
from mmtlab.engines.worker import Worker
from mmtlab.job.load import load_jobs
from mmtlab.job.settings import Sweep
from mmtlab.runs.plan import Planner
from mmtlab.stages.tasks import task_of
from mmtlab.sweeps.study import Study
from mmtlab.workspace import Workspace


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    port = free_port()
    url, server = f"http://127.0.0.1:{port}", [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with background(server, tmp_path_factory.mktemp("s3") / "log", url), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        urlopen(Request(f"{url}/lab", method="PUT"))
        yield


@pytest.fixture
def bucket(s3) -> str:
    return f"s3://lab/{uuid4().hex}"


@pytest.fixture
def on_node(tmp_path, monkeypatch):
    return lambda name: monkeypatch.setenv("MMTLAB_CACHE", str(tmp_path / f"cache-{name}"))


def test_a_second_node_finds_all_that_the_first_made(small, toy, bucket, on_node):
    overrides = ["method=imco", "controls=text_only", *with_clip(toy)]
    on_node("first")
    first = run_inline(small, *overrides, workspace=bucket)
    assert first["runs"][0]["model"].startswith(f"{bucket}/runs/") and first["report"].startswith(bucket)
    on_node("second")
    second = run_inline(small, *overrides, "seed=[1,2]", "controls=[]", workspace=bucket)
    assert second["work"]["items_extracted"] == 0 and [run["resumed_from"] for run in second["runs"]] == [12, 0]
    assert second["runs"][0]["scores"] == first["runs"][0]["scores"]
    on_node("third")
    listed = command_json("list", "--workspace", bucket)
    assert [(run["name"], run["seeds"], run["state"]) for run in listed["runs"]] == [
        ("imco", [1, 2], "done"),
        ("imco.text_only", [1], "done"),
    ]
    assert "imco.text_only" in command("compare", *(run["dir"] for run in first["runs"])).stdout
    assert len(mmtlab.load(first["runs"][1]["model"]).translate(["There is a bat."])) == 1


@pytest.mark.parametrize("lost", ["model.json", "model.safetensors"])
def test_a_nodes_old_weights_never_return_to_the_bucket(small, bucket, on_node, lost):
    on_node("first")
    workspace = Workspace.at(bucket)
    (run,) = run_inline(small, workspace=bucket)["runs"]
    (cached,) = workspace.root.glob("runs/*/model/model.safetensors")
    cached.write_bytes(cached.read_bytes()[:-64] + bytes(64))  # stands for the weights of an earlier training
    if lost == "model.json":
        workspace.bucket.rm_file(f"{run['model']}/{lost}")
    else:
        workspace.bucket.pipe_file(f"{run['model']}/{lost}", cached.read_bytes()[:-1000])
    assert run_inline(small, workspace=bucket)["runs"][0]["resumed_from"] == 12  # from the checkpoint that it kept
    on_node("second")
    assert_same_weights({"model": mmtlab.load(run["model"]).folders[0]}, run_inline(small)["runs"][0])


def test_a_run_planned_on_one_node_is_trained_on_another(small, toy, bucket, on_node):
    overrides = ["method=gated", *with_clip(toy)]
    on_node("driver")
    run_inline(small, *overrides, until="extract", workspace=bucket)
    (run,) = Planner(Workspace.at(bucket)).plan(load_jobs(small, overrides))
    sent = pickle.dumps(task_of(run, decodes=True).work)
    on_node("worker")
    decoded = pickle.loads(sent)(Worker(CPU, 0, lambda event: None))
    on_node("driver")
    assert run.folder.trained and len(decoded["mine"].hypotheses) == 7


def test_a_cache_follows_what_another_node_writes_or_deletes(bucket, on_node):
    workspace = Workspace.at(bucket)

    def write(**files: str) -> None:
        with workspace.writing(workspace.root / "thing") as partial:
            partial.mkdir()
            for name, text in files.items():
                (partial / name).write_text(text)

    def read() -> dict[str, str]:
        return {file.name: file.read_text() for file in Path(workspace.fetch(workspace.root / "thing")).iterdir()}

    on_node("first")
    write(a="old", b="old")
    on_node("second")
    assert read() == {"a": "old", "b": "old"}
    write(a="new")
    on_node("first")
    assert read() == {"a": "new"}


def test_a_study_goes_on_from_another_node(bucket, on_node):
    for number, node in enumerate(("first", "second", "first")):
        on_node(node)
        workspace = Workspace.at(bucket)
        study = Study({"train.lr": ["1", "2", "3"]}, Sweep(search="grid"), workspace, workspace.root / "sweeps/s")
        assert study.next().params == {"train.lr": str(number + 1)}
        study.complete(number, score=number, seconds=1)
    assert not study.has_work
