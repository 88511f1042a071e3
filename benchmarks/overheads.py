"""What mmtlab costs beyond the training itself: sweeps, start-up and growth with the corpus."""

import os
import random
import sys
from statistics import median

import torch

from bench import ROOT, Bench, timed, training_of
from mmtlab.corpus.text import read_lines

SPACE = ROOT / "search_spaces/recipe.yaml"


def _sweep(bench: Bench, *overrides: str, workspace: str):
    """Multi30k on a GPU; on CPU the demo's corpus, where a trial takes seconds."""
    job = bench.en_de
    if not bench.gpu:
        from mmtlab.commands.demo import write_demo
        from mmtlab.workspace import Workspace

        job = [write_demo(Workspace.at(bench.folder / "toy")), "method=transformer", *bench.overrides]
    length = [f"train.max_updates={bench.updates}"] if bench.updates else []
    return bench.mmtlab(
        "sweep", job[0], SPACE, *job[1:], *length, "sweep.search=random", *overrides, workspace=workspace
    )


def sweep_overhead(bench: Bench) -> dict[str, float]:
    """The whole command for 16 unpruned trials, over their training time divided by the slots."""
    sweep = _sweep(bench, "sweep.trials=16", "sweep.prune=false", workspace="sweep-overhead")
    slots = min(os.cpu_count(), 4 * torch.cuda.device_count()) if bench.gpu else os.cpu_count()
    ideal = sum(trial["seconds"] for trial in sweep.json["trials"]) / slots
    return {"seconds": sweep.seconds, "ideal_seconds": ideal, "ratio": sweep.seconds / ideal}


def sweep_gain(bench: Bench) -> dict[str, float]:
    """Pruned trials side by side, against the same trials unpruned and one after another."""
    trials, alone = f"sweep.trials={bench.count or 32}", "train.gpus=1" if bench.gpu else f"train.cpus={os.cpu_count()}"
    quick, full = (
        _sweep(bench, trials, workspace="sweep-quick"),
        _sweep(bench, trials, "sweep.prune=false", alone, workspace="sweep-full"),
    )
    lost = full.json["trials"][0]["score"] - quick.json["trials"][0]["score"]
    return {
        "seconds": quick.seconds,
        "full_seconds": full.seconds,
        "ratio": full.seconds / quick.seconds,
        "bleu_lost": lost,
    }


def start_up(bench: Bench) -> dict[str, float]:
    """Medians of five: the help, and finished jobs run again."""
    commands = {
        "rerun_multi30k": ["run", *bench.en_de, "train.max_updates=2", "data.only_tests=[]", "evaluate.beam=1"],
        "rerun_demo": ["demo"],
    }
    result = {"help_seconds": median(timed(sys.executable, "-m", "mmtlab", "--help").seconds for _ in range(5))}
    for name, command in commands.items():
        result[f"first_{name.removeprefix('rerun_')}_seconds"] = bench.mmtlab(*command, workspace="start-up").seconds
        result[f"{name}_seconds"] = median(bench.mmtlab(*command, workspace="start-up").seconds for _ in range(5))
    return result


def scale(bench: Bench) -> dict[str, float]:
    """`gated` on Multi30k and on ten times its rows, with memory-mapped features: speed and peak resident memory."""
    import numpy as np

    result = {}
    for times in (1, 10):
        files = []
        for split, name, copies in (("train", "train", times), ("valid", "val", 1)):
            pairs = (
                list(zip(*(read_lines(bench.text(name, language)) for language in ("en", "de")), strict=True)) * copies
            )
            random.Random(0).shuffle(pairs)
            table, features = (bench.folder / f"scale-{times}-{split}.{suffix}" for suffix in ("tsv", "npy"))
            table.write_text("\n".join(map("\t".join, [("source", "target"), *pairs])))
            np.save(features, np.random.default_rng(0).integers(0, 2, (len(pairs), 2048), np.uint8).astype(np.float16))
            files += [f"data.{split}={table}", f"vision.features.{split}={features}"]
        overrides = [
            "method=gated",
            "data.corpus=table",
            f"train.max_updates={bench.updates or 60}",
            "tracking.enabled=false",
        ]
        run = bench.mmtlab("run", *bench.en_de, *files, *overrides, "--until", "train", "--inline", workspace="scale")
        record = training_of(run.json["runs"][0])
        result |= {
            f"x{times}_tokens_per_second": record["target_tokens"] / record["seconds"],
            f"x{times}_peak_gb": run.peak_gb,
        }
        result[f"x{times}_set_up_seconds"] = run.seconds - record["seconds"]
    return result | {"time_per_row_ratio": result["x1_tokens_per_second"] / result["x10_tokens_per_second"]}
