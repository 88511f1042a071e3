import json
import signal
from pathlib import Path

import pytest

from helpers import MMTLAB, ROOT, background, cli_json, mlflow_runs, run_inline, wait_for, with_clip
from mmtlab import InputError
from mmtlab.commands.sweep import sweep
from mmtlab.job.settings import Sweep
from mmtlab.job.space import load_space
from mmtlab.runs.events import Rung
from mmtlab.sweeps.plan import SweepPlan
from mmtlab.sweeps.study import Study, rungs_after
from mmtlab.workspace import Workspace


def space_of(folder: Path, text: str) -> Path:
    (folder / "space.yaml").write_text(text)
    return folder / "space.yaml"


@pytest.mark.parametrize("space", sorted((ROOT / "search_spaces").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_spaces_are_valid(small, toy, space):
    corners = SweepPlan(small, space, ["method=imco", *with_clip(toy)], Workspace.at(small.parent)).corners()
    assert len({run.settings_id for run in corners}) > 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.lrr: [1, 2]", "Did you mean 'lr'"),
        ("train: {lr: {low: 1, high: 0.1}}", "must be under"),
        ("train.lr: {low: 0, high: 1, log: true}", "above 0"),
        ("model.dropout: {low: 0, high: 2}", "model.dropout"),
        ("model.ffn: {low: 16, high: 64}", "model.ffn.*integer"),
        ("gate.gamma: [1, 2]", "no effect"),
        ("subwords.merges: {low: 10, high: 90, integer: true}", "List its choices"),
        ("train.lr: 0.1", "list of choices"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(small, text, message):
    with pytest.raises(InputError, match=message):
        sweep(small, space_of(small.parent, text), [], Workspace.at(small.parent))
    assert not (small.parent / "runs").exists()


@pytest.mark.parametrize("search", ["optuna", "random", "grid"])
def test_searches_stay_in_range_and_never_repeat(tmp_path, search):
    space = load_space(
        space_of(tmp_path, "train.lr: {low: 1e-4, high: 1, log: true, points: 5}\nmodel.pre_norm: [true, false]")
    )
    for _ in range(30):  # a new command each time
        study = Study(space, Sweep(trials=25, search=search, metric="nll"), Workspace.at(tmp_path), tmp_path)
        if trial := study.next():
            study.complete(trial.number, abs(trial.params["train.lr"] - 0.01), seconds=1)
    assert len({str(trial.params) for trial in study.trials}) == len(study.trials) == (10 if search == "grid" else 25)
    assert all(1e-4 <= trial.params["train.lr"] <= 1 for trial in study.trials)
    assert (
        study.summary.ranking()[0].score < 0.005 and max(study.importance(), key=study.importance().get) == "train.lr"
    )


def test_no_rung_lies_in_the_warm_up():
    assert rungs_after(0.25) == [Rung(1, 0.25), Rung(3, 0.75)]
    assert rungs_after(0.5) == [Rung(1, 0.5)] and rungs_after(0.9) == []


def test_a_sweep_killed_half_way(small):
    here, workspace = small.parent, small.parent / "workspace"
    space = space_of(here, "train.lr: [0.004, 1e30, 0.003, 1e-6, 0.005, 2e-6]")
    overrides = [
        "sweep.search=grid",
        "sweep.metric=nll",
        "train.max_updates=300",
        "train.validate_every=20",
        "train.warmup=20",
    ]
    arguments = ["sweep", small, space, *overrides, "--workspace", workspace]
    with background([*MMTLAB, *arguments], here / "log") as process:
        wait_for(lambda: process.poll() is not None or list(workspace.glob("sweeps/*/sweep.json")))
        (state,) = workspace.glob("sweeps/*/sweep.json")
        wait_for(lambda: process.poll() is not None or '"complete"' in state.read_text())
        assert process.poll() is None, (here / "log").read_text()
        process.send_signal(signal.SIGKILL)
    finished = {file: file.stat().st_mtime_ns for file in workspace.glob("runs/*/model/model.json")}
    assert '"running"' in state.read_text() or len(json.loads(state.read_text())["trials"]) < 6

    result = cli_json(*arguments)
    assert finished and all(file.stat().st_mtime_ns == stamp for file, stamp in finished.items())
    states = {trial["params"]["train.lr"]: trial["state"] for trial in result["trials"]}
    assert (len(states), states["1e30"], states["1e-6"], states["2e-6"]) == (6, "failed", "pruned", "pruned")
    complete = [trial["score"] for trial in result["trials"] if trial["state"] == "complete"]
    assert complete == sorted(complete) and result["best"]["valid_nll"] == complete[0]
    assert [file.parents[2] for file in workspace.glob("runs/*/evaluations/*/mine.de")] == [Path(result["best"]["dir"])]
    assert all(Path(plot).stat().st_size > 1000 for plot in result["plots"]) and len(result["plots"]) == 2
    again = run_inline(Path(result["best"]["job"]), workspace=workspace)["runs"][0]
    assert (again["dir"], again["resumed_from"]) == (result["best"]["dir"], 300)

    runs = mlflow_runs(workspace)
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = {
        float(run.data.params["train.lr"]): run.info.status
        for run in runs
        if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    }
    expected = {
        float(rate): {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}[state]
        for rate, state in states.items()
    }
    assert len(runs) == 7 and children == expected and parent.info.status == "FINISHED"


def test_two_worker_trials_on_two_cores(small):
    overrides = [
        "train.workers=2",
        "sweep.search=grid",
        "sweep.metric=nll",
        "tracking.enabled=false",
    ]
    result = cli_json(
        "sweep", small, space_of(small.parent, "train.lr: [0.005, 1e-6]"), *overrides, "--workspace", small.parent / "w"
    )
    assert [trial["state"] for trial in result["trials"]] == ["complete", "complete"] and "mine" in result["best"][
        "scores"
    ]
