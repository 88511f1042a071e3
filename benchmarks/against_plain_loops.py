"""Multimodal training, feature extraction and drawing, each beside the loop that a researcher would write."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import cross_entropy, kl_div, normalize
from torch.utils.data import DataLoader

from bench import Bench, timed, training_of
from mmtlab.corpus.text import read_lines
from mmtlab.job.load import load_jobs
from mmtlab.model.batch import default_device
from mmtlab.model.folder import load_model
from mmtlab.model.image_losses import contrastive_loss, transport_loss
from mmtlab.stages.extract import needs_of
from mmtlab.stages.imagine import set_prompts
from mmtlab.stages.plan import Planner
from mmtlab.stages.train import examples_of
from mmtlab.training.batching import BatchPlan
from mmtlab.vision.recipes import recipe_of
from mmtlab.workspace import Workspace

FEATURES = {"selective": (196, 768), "easy2hard": (49, 2048), "imco": (256, 768)}


def table_job(bench: Bench, name: str, images: list[Path]) -> Path:
    """A job on Multi30k's first rows, one for each of these images."""
    sides = [read_lines(bench.text("train", language)) for language in ("en", "de")]
    rows = [f"{source}\t{target}\t{image}" for source, target, image in zip(*sides, images, strict=False)]
    for split, some in (("train", rows), ("valid", rows[:8])):
        (bench.folder / f"{name}-{split}.tsv").write_text("\n".join(["source\ttarget\timage", *some]))
    data = {
        "corpus": "table",
        "source": "en",
        "target": "de",
        "train": f"{name}-train.tsv",
        "valid": f"{name}-valid.tsv",
    }
    (job := bench.folder / f"{name}.yaml").write_text(
        json.dumps({"data": data | {"tsv_quotes": "text"}, "tracking": {"enabled": False}})
    )
    return job


def photographs(bench: Bench, count: int) -> list[Path]:
    if not bench.images:
        raise SystemExit("This benchmark needs --images.")
    return sorted(bench.images.glob("*.jpg"))[:count]


def methods(bench: Bench) -> dict[str, float]:
    """Target tokens a second, on random features of the real shapes."""
    job, result = table_job(bench, "methods", photographs(bench, bench.count or 7000)), {}
    for method, shape in FEATURES.items():
        overrides = [
            f"method={method}",
            "imagine.generator=retrieval",
            "gate=fixed",
            f"train.max_updates={bench.updates or 300}",
            *bench.overrides,
        ]
        (run,) = Planner(Workspace.at(bench.folder / f"methods-{method}")).plan(load_jobs(job, overrides))
        set_prompts(run)
        for shard in needs_of([run])[0].missing():
            run.store("encoder", "patches").put(shard.keys, torch.randn(len(shard.keys), *shape))
        ours = bench.mmtlab("run", job, *overrides, "--until", "train", "--inline", workspace=f"methods-{method}").json[
            "runs"
        ][0]
        record = training_of(ours)
        plain = timed(sys.executable, __file__, "train", job, run.workspace.root, *overrides).json
        result[f"{method}_tokens_per_second"] = record["target_tokens"] / record["seconds"]
        result[f"{method}_ratio"] = result[f"{method}_tokens_per_second"] / plain
    return result


def plain_training(job_file: str, workspace: str, *overrides: str) -> float:
    """The same modules and batches, eager, with a DataLoader, whole logits and PyTorch's default Adam."""
    from mmtlab.model import kernels
    from mmtlab.stages.engine import Engine
    from mmtlab.stages.imagine import imagine

    kernels.ONEDNN = False
    (run,), device = Planner(Workspace.at(workspace)).plan(load_jobs(job_file, overrides)), default_device()
    imagine([run], Engine())
    _, vocabulary, network = load_model(run.folder / "model")
    network.to(device).train().requires_grad_(True)
    examples, loss = examples_of(run, "train", vocabulary, torch.device("cpu")), run.job.loss
    plan = BatchPlan(examples.source.lengths, examples.target.lengths, run.job.train, 1)
    updates = [update for epoch in range(run.job.train.max_updates) for update in plan.epoch(epoch)][
        : run.job.train.max_updates
    ]
    loader = DataLoader(
        updates,
        None,
        collate_fn=lambda micros: [examples.batch(np.asarray(m.rows)) for m in micros],
        num_workers=4 * (device.type == "cuda"),
        pin_memory=device.type == "cuda",
    )
    optimizer, tokens, start = torch.optim.Adam(network.parameters(), 1e-4), 0, time.perf_counter()
    for batches in loader:
        for batch in torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.to(device), batches):
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                passes = [
                    network(*batch[:3], images) for images in [batch.images, None][: 1 + (loss.second_pass != "none")]
                ]
                logits = [
                    (states @ network.backbone.output_weight.T).float()[batch.target_mask] for states, _ in passes
                ]
            total = sum(cross_entropy(z, batch.target[batch.target_mask], label_smoothing=0.1) for z in logits)
            if len(passes) == 2:
                memory, pooled = passes[0][1], (passes[1][0] * batch.target_mask[..., None]).sum(1)
                total += 0.1 * kl_div(
                    logits[1].log_softmax(-1), logits[0].log_softmax(-1), reduction="batchmean", log_target=True
                )
                total += 0.1 * transport_loss(*memory.pair, "sinkhorn", 0.1).mean()
                total += (
                    0.1
                    * contrastive_loss(
                        memory.summary, normalize(pooled), batch.identity, batch.target_mask[:, 0], 0.07
                    ).mean()
                )
            total.backward()
            tokens += int(batch.target_mask.sum())
        optimizer.step()
        optimizer.zero_grad()
    return tokens / (time.perf_counter() - start)


def extraction(bench: Bench) -> dict[str, float]:
    """CLIP ViT-L/14 with random weights, from JPEGs 500 pixels wide: whole commands."""
    (folder := bench.folder / "full-size").mkdir(exist_ok=True)
    for photograph in photographs(bench, bench.count or 7000):
        Image.open(photograph).resize((500, 375), Image.Resampling.BICUBIC).save(folder / photograph.name, quality=92)
    job = table_job(bench, "extraction", sorted(folder.iterdir()))
    ours = bench.mmtlab(
        "run",
        job,
        "method=imco",
        "vision.images=real",
        "vision.random_weights=true",
        "--until",
        "extract",
        "--inline",
        workspace="extraction",
    )
    plain = timed(sys.executable, __file__, "extract", folder)
    return {"seconds": ours.seconds, "plain_seconds": plain.seconds, "ratio": plain.seconds / ours.seconds}


@torch.inference_mode()
def plain_extraction(folder: str) -> None:
    import open_clip

    device, parts = default_device(), []
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    model, _, transform = open_clip.create_model_and_transforms("ViT-L-14-quickgelu")
    model.eval().to(device, dtype)
    files = sorted(Path(folder).glob("*.jpg"))
    for pixels in DataLoader(
        files, 32, num_workers=4, collate_fn=lambda some: torch.stack([transform(Image.open(f)) for f in some])
    ):
        output = model.forward_intermediates(
            pixels.to(device, dtype), image_indices=1, normalize_intermediates=True, image_output_fmt="NLC"
        )
        parts.append((output["image_intermediates"][-1] @ model.visual.proj).half().cpu())
    torch.save(torch.cat(parts), Path(folder).with_suffix(".pth"))


def drawing(bench: Bench) -> dict[str, float]:
    """SDXL at the paper's settings: whole commands. Try `imagine.compile=true` and `imagine.batch=4`."""
    job = table_job(bench, "drawing", photographs(bench, bench.count or 48))
    overrides = ["method=imco", "gate=fixed", "vision.random_weights=true", *bench.overrides]
    ours = bench.mmtlab("run", job, *overrides, "--until", "imagine", "--inline", workspace="drawing")
    plain = timed(sys.executable, __file__, "draw", job, *overrides)
    return {"seconds": ours.seconds, "plain_seconds": plain.seconds, "ratio": plain.seconds / ours.seconds}


def plain_drawing(job_file: str, *overrides: str) -> None:
    from diffusers import DiffusionPipeline

    job, device = load_jobs(job_file, overrides)[0], default_device()
    recipe = recipe_of(job.imagine)
    options = {
        "dtype": torch.float16 if device.type == "cuda" else torch.float32,
        "variant": recipe.variant,
        "add_watermarker": False,
    }
    base, refiner = (
        DiffusionPipeline.from_pretrained(name, **options).to(device) for name in (recipe.model, recipe.refiner)
    )
    for line in read_lines(job.data.train.table)[1:]:
        common = {"prompt": line.split("\t")[0], "num_inference_steps": recipe.steps, "guidance_scale": recipe.guidance}
        latents = base(
            **common, height=recipe.size, width=recipe.size, denoising_end=recipe.split, output_type="latent"
        ).images
        refiner(**common, image=latents, denoising_start=recipe.split).images[0].save(
            Path(job_file).with_suffix(".png")
        )


if __name__ == "__main__":  # each plain loop runs in a process of its own, as mmtlab's commands do
    print(
        json.dumps(
            {"train": plain_training, "extract": plain_extraction, "draw": plain_drawing}[sys.argv[1]](*sys.argv[2:])
        )
    )
