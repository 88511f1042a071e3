"""Feature extraction, beside a DataLoader loop."""

from bench import ROOT, Bench, Figures, require_installed
from inputs import made_up_pairs, write_jpegs, write_table_job
from mmtlab.job.load import load_jobs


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
