import json
import resource
import signal
from pathlib import Path

import pytest

from helpers import MMTLAB, ROOT, background, cli_json, command, mlflow_runs, run_inline, stamps, wait_for, with_clip
from mmtlab import InputError
from mmtlab.commands.inputs import make_inputs
from mmtlab.commands.sweep import sweep
from mmtlab.commands.trials import DriverTrials
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.resources import Slot
from mmtlab.engines.worker import attempt
from mmtlab.job.settings import Sweep
from mmtlab.job.space import load_space
from mmtlab.runs.events import Rung
from mmtlab.runs.homes import model_key, owning
from mmtlab.sweeps.plan import SweepPlan
from mmtlab.sweeps.study import Study, rungs_after
from mmtlab.tracking.tracker import Tracker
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


@pytest.mark.slow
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


def study_in(folder: Path) -> Study:
    space = {"train.lr": [str(number) for number in range(9)]}
    return Study(space, Sweep(search="grid", metric="bleu"), Workspace.at(folder), folder / "sweep")


@pytest.mark.parametrize("lost", [None, "sweep.json", "optuna.log", "the journal's end"])
def test_a_study_prunes_by_the_rungs_of_earlier_commands(tmp_path, lost):
    """Without its journal, it is as a sweep that version 0.1 left."""
    study = study_in(tmp_path)
    for score in (30, 10):
        trial = study.next()
        if study.passes(trial.number, 1, score):
            study.complete(trial.number, score + 1, seconds=2)
    study.next()
    before, journal = study.trials, tmp_path / "sweep/optuna.log"
    if lost == "the journal's end":
        journal.write_bytes(journal.read_bytes()[:-9])
    elif lost:
        (tmp_path / "sweep" / lost).unlink()
    study = study_in(tmp_path)
    assert study.trials == before and [trial.state for trial in before] == ["complete", "pruned", "running"]
    assert study.next().number == 2 and not study.passes(2, 1, 20)
    assert study.next().number == 3 and study.passes(3, 1, 40)


def test_only_a_trial_that_the_machine_failed_is_tried_again(tmp_path):
    study = study_in(tmp_path)
    for error, retry in (("NaN", False), ("The disk is full", True)):
        study.fail(study.next().number, error, retry)
    assert [trial.state for trial in study.trials] == ["failed", "failed"] and study.next().number == 2
    study = study_in(tmp_path)
    again = study.next()
    assert (again.number, again.state, again.error) == (1, "running", None)


class InProcess:
    """Drives a sweep's trials as Ray Tune does, but a step at a time."""

    def __init__(self, job: Path, space: str, *overrides: str):
        workspace = Workspace.at(job.parent / "workspace")
        self.plan = SweepPlan(job, space_of(job.parent, space), ["sweep.search=grid", *overrides], workspace)
        self.engine, tracker = InlineEngine(workspace), Tracker(workspace, None)
        make_inputs(self.plan.corners(), self.engine, tracker)
        self.study = Study(self.plan.space, self.plan.job.sweep, workspace, self.plan.folder)
        self.trials = DriverTrials(self.plan, self.study, [], self.engine, tracker, lambda: None)

    def finish(self, number: int, work) -> None:
        outcome = attempt(work, Slot(1, 1, 0, 1), self.plan.workspace, lambda event: self.trials.observe(number, event))
        self.trials.end(number, outcome)


def test_trials_over_decoding_train_once(small):
    sweep = InProcess(small, "evaluate.beam: [1, 2, 3]")
    first = sweep.trials.begin()
    assert sweep.trials.begin() is None and not sweep.trials.finished
    sweep.finish(*first)
    trained = stamps(small.parent, "workspace/runs/*/model/model.safetensors")
    for begun in (sweep.trials.begin(), sweep.trials.begin()):  # side by side, now that there is a model
        sweep.finish(*begun)
    assert len(trained) == 1 and stamps(small.parent, "workspace/runs/*/model/model.safetensors") == trained
    assert [trial.state for trial in sweep.study.trials] == ["complete"] * 3


def test_a_trial_waits_for_the_command_that_owns_its_run_and_leaves_its_files(small):
    (run,) = run_inline(small)["runs"]
    own = {name: Path(run["dir"], name).read_bytes() for name in ("job.yaml", "results.json", "model/model.json")}
    sweep = InProcess(small, "evaluate.beam: [1, 3]")
    with owning([sweep.plan.run([])]):
        assert sweep.trials.begin() is None and not sweep.trials.finished
    while begun := sweep.trials.begin():
        assert sweep.plan.workspace.is_locked(model_key(sweep.plan.run([]).folder))
        sweep.finish(*begun)
    result = cli_json(
        "sweep", small, small.parent / "space.yaml", *sweep.plan.overrides, "tracking.enabled=false", cwd=small.parent
    )
    assert result["best"]["dir"] == run["dir"] and "mine" in result["best"]["scores"]
    assert {name: Path(run["dir"], name).read_bytes() for name in own} == own


def test_a_trial_that_met_a_full_disk_is_retried(small):
    """A limit on file size stands in for the disk: the study's files fit under it, and checkpoints do not."""
    arguments = small, "train.lr: [0.004]", "train.checkpoint_seconds=0"
    sweep, limits = InProcess(*arguments), resource.getrlimit(resource.RLIMIT_FSIZE)
    begun = sweep.trials.begin()
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        sweep.finish(*begun)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(trial.state, trial.retry) for trial in sweep.study.trials] == [("failed", True)]
    sweep = InProcess(*arguments)
    sweep.finish(*sweep.trials.begin())
    assert [(trial.state, trial.error) for trial in sweep.study.trials] == [("complete", None)]


def test_a_sweep_and_clean_leave_what_a_job_has_made_or_taken_over(small):
    workspace, overrides = small.parent / "workspace", ["sweep.metric=nll", "tracking.enabled=false"]
    (own,) = run_inline(small, "train.lr=1e-6", until="train")["runs"]
    trials = InProcess(small, "train.lr: [0.005, 1e-6, 2e-6]", *overrides)
    while begun := trials.trials.begin():
        trials.finish(*begun)
    folders = [workspace / trial.dir for trial in trials.study.trials]
    command("clean", "--trials", "--yes", "--workspace", workspace)
    assert folders[1] == Path(own["dir"]) and [folder.exists() for folder in folders] == [True, True, False]

    def concluded() -> str:
        return sweep(small, small.parent / "space.yaml", trials.plan.overrides, Workspace.at(workspace)).best.job

    run_inline(Path(concluded()), "evaluate.beam=4", workspace=workspace)
    concluded()
    assert json.loads((folders[0] / "model/model.json").read_text())["beam"] == 4


def test_a_sweep_keeps_the_job_and_the_folder_that_it_began_with(small, monkeypatch):
    """A submitted job leaves its upload once it has joined the cluster, and a user may edit the file meanwhile."""
    monkeypatch.chdir(small.parent)
    space = space_of(small.parent, "train.lr: [0.1, 0.2]")
    plan = SweepPlan(Path("job.yaml"), space, ["data.valid=test.tsv"], Workspace.at(small.parent))
    before = plan.run(["train.lr=0.1"])
    small.write_text("")
    monkeypatch.chdir("/")
    assert plan.run(["train.lr=0.1"]).job == before.job
