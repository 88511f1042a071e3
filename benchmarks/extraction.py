"""Feature extraction, beside a DataLoader loop."""

from collections.abc import Mapping

import torch

from bench import ROOT, Bench, Figures, require_installed
from inputs import made_up_pairs, write_jpegs, write_table_job
from mmtlab.job.load import load_jobs
from mmtlab.runs.plan import Planner
from mmtlab.workspace import Workspace

ENCODERS = {"resnet": ("microsoft/resnet-50", 1024), "siglip": ("google/siglip-base-patch16-224", 256)}  # and images


def extraction(bench: Bench) -> Figures:
    """CLIP ViT-L/14 with random weights, from JPEGs 500 pixels wide: whole commands."""
    require_installed("open_clip")
    folder = bench.folder / "extraction"
    images = write_jpegs(bench, folder / "images", bench.count or (7000 if bench.gpu else 64))
    vision = {"images": "real", "random_weights": True}
    job = write_table_job(folder, made_up_pairs(len(images)), images, method="imco", vision=vision)
    ours = bench.run(job, *bench.overrides, "--until", "extract", workspace="extraction/workspace", inline=True)
    encoder = load_jobs(job, bench.overrides)[0].vision.encoder
    plain = bench.python(ROOT / "benchmarks/plain_extraction.py", encoder, folder / "images", folder / "plain.pth")
    return {
        "images": ours.job.work.items_extracted,
        "plain_images": plain.json,
        "seconds": ours.seconds,
        "plain_seconds": plain.seconds,
        "ratio": plain.seconds / ours.seconds,
    }


def photographs(bench: Bench, encoders: Mapping[str, tuple[str, int]] = ENCODERS) -> Figures:
    """Patches from real weights and JPEGs 500 pixels wide: whole commands, and the worst image's cosine."""
    figures = {}
    for name, (encoder, count) in encoders.items():
        folder = bench.folder / name
        images = sorted(write_jpegs(bench, folder / "images", bench.count or count))
        job = write_table_job(
            folder, made_up_pairs(len(images)), images, method="selective", vision={"encoder": encoder}
        )
        ours = bench.run(job, *bench.overrides, "--until", "extract", workspace=f"{name}/workspace", inline=True)
        plain = bench.python(ROOT / "benchmarks/plain_photographs.py", encoder, folder / "images", folder / "plain.pth")
        (run,) = Planner(Workspace.at(folder / "workspace")).plan(load_jobs(job, bench.overrides))
        assert run.real
        both = run.features.table(run.real.keys["train"]).whole(), torch.load(folder / "plain.pth")
        cosines = torch.cosine_similarity(*(features.flatten(1).float() for features in both))  # (images,)
        figures[f"{name}_seconds"] = ours.seconds
        figures[f"{name}_plain_seconds"] = plain.seconds
        figures[f"{name}_ratio"] = plain.seconds / ours.seconds
        figures[f"{name}_least_cosine"] = cosines.min().item()
    return figures
