import json

import pytest
import yaml

from helpers import ROOT, cli, cli_json, run_inline, with_clip
from mmtlab import InputError
from mmtlab.job.load import load_jobs
from mmtlab.runs.plan import Planner
from mmtlab.runs.sizing import sized
from mmtlab.workspace import Workspace

JOBS = sorted(path for path in (ROOT / "jobs").rglob("*.yaml") if path.name != "runtime_env.yaml")
JOBS.append(ROOT / "benchmarks/translator.yaml")


def planned(job, *overrides):
    return Planner(Workspace.at(job.parent / "workspace")).plan(load_jobs(job, overrides))


@pytest.mark.parametrize("job", JOBS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_shipped_job_plans_distinct_runs(job, small):
    here = small.parent
    data = [
        "data.corpus=table",
        f"data.train={here}/train.tsv",
        f"data.valid={here}/valid.tsv",
        f"data.images={here}/images",
        "data.only_tests=[]",
    ]
    jobs = load_jobs(job)
    runs = Planner(Workspace.at(here)).plan(load_jobs(job, data))
    assert len({(run.settings_id, run.job.seed) for run in runs}) == len(runs) >= len(jobs)


def test_yaml_as_people_write_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = tmp_path / "jobs/mine.yaml"
    job.parent.mkdir()
    job.write_bytes(
        "\ufeffmethod: [gated, easy2hard]\r\nseed: [1, 2]\r\nmodel:\r\ntrain.lr: 5e-3\r\n"
        "data: {corpus: table, train: a.tsv, valid: b.tsv, source: en, target: no}".encode()
    )
    jobs = load_jobs(job, ["data.valid=c #1.tsv", "train.patience=null"])
    assert [(job.method, job.seed) for job in jobs] == [("gated", 1), ("gated", 2), ("easy2hard", 1), ("easy2hard", 2)]
    assert (jobs[3].train.lr, jobs[3].data.target, jobs[3].train.patience, jobs[3].train.average) == (
        0.005,
        "no",
        None,
        15,
    )
    assert (jobs[0].data.train[0].table, jobs[0].data.valid.table) == (tmp_path / "jobs/a.tsv", tmp_path / "c #1.tsv")


def test_easy2hards_recipe_follows_the_target(small):
    job = load_jobs(small, ["method=easy2hard", "data.target=fr"])[0]
    assert (job.train.lr, job.loss.label_smoothing) == (0.006, 0.2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian.lr=1", "Did you mean 'train'"),
        ("train.max_update=1", "Did you mean 'max_updates'"),
        ("lr=1", "Did you mean 'train.lr'"),
        ("method=imcoo", "Did you mean 'imco'"),
        ("train.lr=fast", "train.lr: .*number"),
        ("train.lr=nan", "train.lr: .*finite"),
        ("model.heads=5", "multiple of heads"),
        ("fusion.quries=3", "Unknown key 'fusion.quries'"),
        ("fusion.module=gatd", "Did you mean 'gated'"),
        ("data.only_tests=yours", "no test set 'yours'"),
        ("seed=[]", "between 1 and"),
        ("train", "key=value"),
    ],
)
def test_wrong_settings_are_named(small, override, message):
    with pytest.raises(InputError, match=message):
        planned(small, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: 'seed' is given twice"),
        ("data:\n\tcorpus: table", "line 2: not valid YAML"),
        ("- a", "key: value"),
        ("base: job.yaml", "its own base"),
        ("#" * (2 << 20), "1 MiB"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "limit"),
    ],
    ids=range(6),
)
def test_wrong_job_files_are_named(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_jobs(tmp_path / "job.yaml")


def test_controls_match_their_method(small, toy):
    imco, text_only, permuted = planned(small, "method=imco", "controls=[text_only,permuted]", *with_clip(toy))
    assert imco.controls == {"text_only": text_only.settings_id, "permuted": permuted.settings_id}
    assert text_only.job.train == imco.job.train and not text_only.job.multimodal
    assert (text_only.job.loss.second_pass, text_only.job.loss.kl) == ("text", 0.1)
    assert permuted.job.changed(method="imco", controls=imco.job.controls, vision={"permuted": False}) == imco.job
    shared = planned(small, "method=[transformer,gated]", "controls=text_only")
    assert [run.job.method for run in shared] == ["transformer", "gated"]


def test_only_what_shapes_a_training_names_it(small):
    def name(*overrides):
        return planned(small, *overrides)[0].folder

    assert name() == name("train.workers=2", "evaluate.beam=9", "vision.pooled=true", "data.only_tests=[]", "name=x")
    assert len({name(), name("train.lr=0.001"), name("seed=2"), name("data.mask.keep_first=2")}) == 4


def test_bad_input_exits_with_2_before_any_work(small, toy):
    workspace = small.parent / "w"
    assert "GPU" in cli("run", small, "train.gpus=1", "train.workers=999", "--workspace", workspace, status=2).stderr
    images = small.parent / "images"
    (images / "train3.png").write_bytes((images / "train3.png").read_bytes()[:90])
    (images / "valid1.png").write_text("<html>Not found</html>")
    (images / "test2.png").write_text("")
    refused = cli("run", small, "method=gated", *with_clip(toy), "--workspace", workspace, "--json", status=2)
    assert all(name in json.loads(refused.stdout)["error"] for name in ("train3.png", "valid1.png", "test2.png"))
    assert not (workspace / "runs").exists() and not (workspace / "logs").exists()


def test_check_lists_the_work_left(small, toy):
    arguments = ["method=gated", *with_clip(toy), "vision.pooled=false"]
    before = cli_json("check", small, *arguments, "--workspace", small.parent / "workspace")
    assert before["rows"] == {"train": 41, "valid": 6, "mine": 7}
    assert (before["images_to_encode"], before["disk_bytes"]["features"]) == (54, 54 * 16 * 32 * 2)
    run_inline(small, *arguments)
    after = cli("check", small, *arguments, "--workspace", small.parent / "workspace").stdout
    assert "Images to encode: 0" in after and "gated, seed 1: done" in after


def test_cluster_yaml_meets_rays_schema_and_opens_no_port():
    import importlib.util
    from pathlib import Path

    import jsonschema

    cluster = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    schema = Path(importlib.util.find_spec("ray").origin).parent / "autoscaler/ray-schema.json"
    jsonschema.validate(cluster, json.loads(schema.read_text()))
    assert cluster["provider"]["use_internal_ips"]
    for node in cluster["available_node_types"].values():
        assert [card["AssociatePublicIpAddress"] for card in node["node_config"]["NetworkInterfaces"]] == [False]
    starts = [
        line
        for key in ("head_start_ray_commands", "worker_start_ray_commands")
        for line in cluster[key]
        if "ray start" in line
    ]
    assert len(starts) == 2 and all("RAY_AUTH_MODE=token" in line and "0.0.0.0" not in line for line in starts)


@pytest.mark.parametrize(
    ("rows", "method", "stated", "expected"),
    [
        (3000, "gated", {}, (1500, 3328, 775)),
        (3000, "easy2hard", {"train.warmup": 100}, (900, 6400, 100)),
        (3000, "gated", {"subwords.merges": 10_000, "train.tokens_per_update": 8192}, (10_000, 8192, 775)),
        (29_000, "gated", {}, (10_000, 8192, 2000)),
        (3000, "zerommt", {}, (10_000, 2048, 0.05)),
    ],
)
def test_a_small_corpus_gets_the_recipe_in_proportion(rows, method, stated, expected):
    data = {"corpus": "multi30k", "root": ".", "source": "en", "target": "de"}
    job = sized(load_jobs({"method": method, "data": data, **stated})[0], rows)
    assert (job.subwords.merges, job.train.tokens_per_update, job.train.warmup) == expected
