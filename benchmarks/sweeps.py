"""What a sweep costs beyond its trainings, and what it gains over running them in turn."""

from bench import ROOT, Bench, Figures, Timed, require_installed
from mmtlab.commands.demo import write_demo
from mmtlab.cores import usable_cores
from mmtlab.workspace import Workspace

SPACE = ROOT / "search_spaces/recipe.yaml"


def sweep_overhead(bench: Bench) -> Figures:
    """Unpruned one-core trials on the demo's corpus: the whole command, over their training time ÷ the slots."""
    require_installed("ray", "optuna")
    trials = bench.count or 16
    demo = write_demo(Workspace.at(bench.folder / "toy"))
    job = [str(demo), "method=transformer", "seed=1", "train.max_updates=700", "train.gpus=0", *bench.overrides]
    sweep = _sweep(bench, [*job, f"sweep.trials={trials}", "sweep.prune=false"], "sweep-overhead")
    ideal = sum(trial["seconds"] for trial in sweep.json["trials"]) / min(trials, usable_cores())
    return {"seconds": sweep.seconds, "ideal_seconds": ideal, "ratio": sweep.seconds / ideal}


def sweep_gain(bench: Bench) -> Figures:
    """Pruned trials side by side on Multi30k, against the same trials unpruned and one after another."""
    require_installed("ray", "optuna")
    job = bench.job(f"sweep.trials={bench.count or 32}", "data.only_tests=[]")
    quick = _sweep(bench, job, "sweep-quick")
    # A trial that takes every core runs alone, however many GPUs there are.
    alone = [f"train.cpus={usable_cores()}", "sweep.per_gpu=1", "sweep.prune=false"]
    full = _sweep(bench, [*job, *alone], "sweep-full")
    return {
        "trials": len(quick.json["trials"]),
        "pruned": sum(trial["state"] == "pruned" for trial in quick.json["trials"]),
        "seconds": quick.seconds,
        "full_seconds": full.seconds,
        "ratio": full.seconds / quick.seconds,
        "bleu_lost": full.json["trials"][0]["score"] - quick.json["trials"][0]["score"],
    }


def _sweep(bench: Bench, job: list[str], workspace: str) -> Timed:
    file, *overrides = job
    if bench.updates:
        overrides.append(f"train.max_updates={bench.updates}")
    sweep = bench.mmtlab("sweep", file, SPACE, *overrides, "sweep.search=random", workspace=workspace)
    for trial in sweep.json["trials"]:
        if trial["state"] == "failed":
            raise RuntimeError(f"Trial {trial['number']} failed, so the times mean nothing: {trial['error']}")
    return sweep
