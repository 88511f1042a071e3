"""Whether resident memory stays flat over one training, and over a long input to `translate`."""

import json
import sys
from itertools import cycle, islice

import psutil

from bench import Bench, Figures
from inputs import made_up_pairs, write_jpegs, write_table_job
from mmtlab.engines.inline import InlineEngine
from mmtlab.job.load import load_jobs
from mmtlab.runs.plan import Planner
from mmtlab.stages.prepare import prepare
from mmtlab.stages.tasks import task_of
from mmtlab.toy.clip import CONFIG
from mmtlab.training.results import Trained
from mmtlab.workspace import Workspace

DISTINCT_IMAGES = 2000  # more than a batch holds, so that each line's image is read and encoded


def memory(bench: Bench) -> Figures:
    """The most in the first quarter of the updates, and in the last. It trains in a process of its own."""
    job = bench.job(f"train.max_updates={bench.updates or 500}", "train.patience=null")
    samples = bench.python(__file__, bench.folder / "memory", *job).json
    last = samples[-1][0]
    early = max(gigabytes for update, gigabytes in samples if update <= last / 4)
    late = max(gigabytes for update, gigabytes in samples if update >= last * 3 / 4)
    return {"updates": last, "early_gb": early, "late_gb": late, "ratio": late / early}


def many_images(bench: Bench) -> Figures:
    """The peak of `translate` for 500 lines with a JPEG each, and for a hundred times as many.

    The model and its image encoder are tiny, so that their memory hides no growth.
    """
    folder, few = bench.folder / "many-images", bench.count or 500
    images = write_jpegs(bench, folder / "images", min(DISTINCT_IMAGES, 4 * few))
    pairs = made_up_pairs(100 * few)
    (clip := folder / "clip").mkdir()
    (clip / "open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
    job = write_table_job(
        folder,
        pairs[: len(images)],
        images,
        method="gated",
        vision={"encoder": str(clip), "random_weights": True},
        model={"width": 32, "ffn": 32, "encoder_layers": 1, "decoder_layers": 1},
        subwords={"merges": 500},
        train={"max_updates": bench.updates or 100},
        evaluate={"beam": 1},
    )
    model = bench.run(job, *bench.overrides, workspace="many-images/workspace", inline=True).job.runs[0].model

    def peak_gb(lines: int) -> float:
        sources, paths = folder / "sources.txt", folder / "images.txt"
        sources.write_text("\n".join(source for source, _ in pairs[:lines]), encoding="utf-8")
        paths.write_text("\n".join(map(str, islice(cycle(images), lines))), encoding="utf-8")
        done = bench.python("-m", "mmtlab", "translate", model, "--input", sources, "--images", paths, "--tokenized")
        if (written := done.stdout.count("\n")) != lines:
            raise RuntimeError(f"translate wrote {written} lines for {lines}.")
        return done.peak_gb

    few_gb, many_gb = peak_gb(few), peak_gb(len(pairs))
    return {"lines": len(pairs), "few_gb": few_gb, "many_gb": many_gb, "ratio": many_gb / few_gb}


def resident_memory(folder: str, job_file: str, *overrides: str) -> list[tuple[int, float]]:
    """The update and the gigabytes, each time that the training reports its progress."""
    workspace = Workspace.at(folder)
    run = Planner(workspace).plan(load_jobs(job_file, overrides))[0]
    prepare(run)
    samples = []

    def sample(task: int, event: object) -> None:
        if isinstance(event, Trained):
            samples.append((event.update, psutil.Process().memory_info().rss / 1e9))

    for _, outcome in InlineEngine(workspace).execute([task_of(run, decodes=False)], sample):
        if isinstance(outcome, Exception):
            raise outcome
    return samples


if __name__ == "__main__":
    print(json.dumps(resident_memory(*sys.argv[1:])))
