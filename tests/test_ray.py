"""The command line on a real embedded Ray, with real processes killed."""

import ipaddress
import json
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

import tiny_models
from helpers import (
    MMTLAB,
    assert_same_weights,
    background,
    cli,
    cli_json,
    mlflow_runs,
    run_inline,
    stamps,
    wait_for,
    weights_of,
    with_clip,
)

LONG = ["train.max_updates=900", "train.validate_every=300", "train.checkpoint_seconds=0.3", "train.cpus=1"]


def family(process) -> list[psutil.Process]:
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def kill_when(command, folder: Path, pattern: str, how: signal.Signals, also: str = "*") -> int:
    # A shell that starts the tests in the background makes them ignore SIGINT, and children inherit that.
    with background(
        command, folder / "log", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_for(lambda: process.poll() is not None or all(list(folder.glob(one)) for one in (pattern, also)), 400)
        assert process.poll() is None, (folder / "log").read_text()
        started = family(process)[1:]
        process.send_signal(how)
        status = process.wait(120)
        wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in started), 90)
        return status


def test_imco_through_every_stage_on_two_workers(small, toy):
    """A tiny SDXL and CLIP go through Ray Data. Two workers make one worker's updates. Nothing leaves loopback."""
    here = small.parent
    overrides = [
        "method=imco",
        *with_clip(toy),
        *tiny_models.sdxl(here),
        "model.dropout=0",
        "train.precision=fp32",  # bf16's rounding would turn another order of summing into other gradients
        "train.max_updates=4",
        "train.average=1",
    ]
    addresses = set()
    with background(
        [*MMTLAB, "run", small, *overrides, "train.workers=2", "--workspace", here / "ray", "--json"], here / "log"
    ) as process:

        def watch():
            for member in family(process) if process.poll() is None else []:
                with suppress(psutil.Error):
                    for link in member.net_connections("inet"):
                        addresses.update(
                            [link.laddr.ip] if link.status == "LISTEN" else [link.raddr.ip] if link.raddr else []
                        )
            return process.poll() is not None

        wait_for(watch, 500)
    log = (here / "log").read_text()
    assert process.returncode == 0, log
    assert addresses and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses), (
        addresses
    )
    assert not [
        line
        for line in log.splitlines()[:-1]
        if line and not line.startswith(("rehearse", "imagine", "extract", "train", "translate"))
    ]

    two, one = json.loads(log.splitlines()[-1])["runs"][0], run_inline(small, *overrides)["runs"][0]
    assert two["scores"]["mine"]["rows"] == 7 and set(two["probes"]["mine"]) == {"shuffled", "shuffled_both"}
    assert two["valid_nll"] == pytest.approx(one["valid_nll"], abs=1e-3)
    # Adam blows rounding up where the true gradient is zero, as it is for a key's bias.
    apart = torch.cat(
        [
            (value - weights_of(one)[name]).abs().flatten()
            for name, value in weights_of(two).items()
            if "key.bias" not in name
        ]
    )
    assert (apart < 1e-4).float().mean() > 0.995

    (tracked,) = mlflow_runs(here / "ray")
    assert tracked.info.status == "FINISHED" and tracked.data.params["loss.ot"] == "0.1"
    assert {
        "kl",
        "ot",
        "itc",
        "valid_nll",
        "mine.bleu",
        "probes.mine.shuffled.bleu",
        "training.alpha.p50",
    } < tracked.data.metrics.keys()
    assert list((here / "ray/mlartifacts").rglob("mine.de"))


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_driver_killed_in_each_stage(small, toy):
    here, workspace = small.parent, small.parent / "ray"
    overrides = [
        "method=gated",
        "vision.images=both",
        *with_clip(toy),
        *tiny_models.sdxl(here),
        "imagine.steps=12",
        *LONG,
    ]
    overrides += ["evaluate.shuffles=40"]
    command = [*MMTLAB, "run", small, *overrides, "--workspace", workspace]
    pictures, shards = "ray/images/*/*/[!.]*.png", "ray/features/*/*/[!.]*.json"

    kill_when(command, here, pictures, signal.SIGKILL)
    drawn = stamps(here, pictures)
    assert 0 < len(drawn) < 50
    assert kill_when(command, here, shards, signal.SIGINT) == 130
    extracted = stamps(here, shards)
    assert not mlflow_runs(workspace)  # this also makes the database, which takes longer than the training
    kill_when(command, here, "ray/runs/*/checkpoints/update-000000[3-8]*", signal.SIGKILL, "ray/runs/*/mlflow.json")
    assert [run.info.status for run in mlflow_runs(workspace)] == ["RUNNING"]
    assert "to resume" in cli("check", small, *overrides, "--workspace", workspace).stdout
    assert [run.info.status for run in mlflow_runs(workspace)] == ["KILLED"]
    assert kill_when(command, here, "ray/runs/*/model/model.json", signal.SIGTERM) != 0

    run = cli_json("run", small, *overrides, "--workspace", workspace)["runs"][0]
    assert drawn.items() <= stamps(here, pictures).items() and extracted.items() <= stamps(here, shards).items()
    assert json.loads(Path(run["dir"], "training.json").read_text())["resumed_from"] >= 300
    assert [run.info.status for run in mlflow_runs(workspace)] == ["FINISHED"]
    assert_same_weights(
        run, run_inline(small, *overrides, "evaluate.shuffles=1", workspace=_without_runs(workspace))["runs"][0]
    )


def _without_runs(workspace: Path) -> Path:
    """The same images and features, whose last bits depend on the batch that they were made in."""
    other = workspace.with_name("unbroken")
    other.mkdir()
    for part in ("images", "features"):
        (other / part).symlink_to(workspace / part)
    return other


@pytest.mark.slow
def test_a_killed_worker_is_replaced(small):
    here = small.parent
    command = [
        *MMTLAB,
        "run",
        small,
        *LONG,
        "train.workers=2",
        "tracking.enabled=false",
        "--workspace",
        here / "ray",
        "--json",
    ]
    with background(command, here / "log") as process:
        wait_for(lambda: list(here.glob("ray/runs/*/checkpoints/update-*")))
        [member for member in family(process) if "RayTrainWorker" in " ".join(member.cmdline())][-1].kill()
        assert process.wait(400) == 0, (here / "log").read_text()
    run = json.loads((here / "log").read_text().splitlines()[-1])["runs"][0]
    assert 0 < run["resumed_from"] < 900
    assert_same_weights(run, cli_json(*command[3:-3], "--workspace", here / "unbroken")["runs"][0])


@pytest.mark.slow
def test_the_demo_ends_with_a_verdict_for_both_papers(tmp_path):
    verdicts = cli_json("demo", "--workspace", tmp_path)["comparison"]["verdicts"]
    assert {name: verdict["label"] for name, verdict in verdicts.items()} == {"easy2hard": "helps", "imco": "helps"}
