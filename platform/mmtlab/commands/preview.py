"""`check --preview`: draw a few images here and now, before the cluster spends days on the rest."""

import time
from collections.abc import Sequence
from pathlib import Path

from mmtlab.corpus.images import load_image
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.worker import Worker
from mmtlab.errors import InputError, RunError
from mmtlab.model.batch import default_device
from mmtlab.runs.run import Run
from mmtlab.stages.imagine import (
    DrawingActor,
    Order,
    drawn_images,
    imagine,
    prompts_of,
    still_to_draw,
    translate_prompts,
)
from mmtlab.stored import Stored
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.gate import GateVectors

COUNT = 8


class PreviewRow(Stored):
    prompt: str
    numbers: dict[str, float]


class Preview(Stored):
    page: str
    summary: str
    projected_seconds: float
    rows: list[PreviewRow]


def draw_preview(runs: Sequence[Run], devices: int) -> Preview:
    from mmtlab.reports.plots import thumbnail
    from mmtlab.reports.report import write_page

    run = next((run for run in runs if run.job.uses_drawn), None)
    if run is None:
        raise InputError("No method of this job draws images, so there is nothing to preview.")
    if run.prompter and not run.prompter.folder.trained:
        raise InputError("The prompts come from a text-only model. Train it first: `mmtlab run JOB --until prepare`.")
    workspace = run.workspace
    translate_prompts(run)
    if not run.generator_id:
        imagine([run], InlineEngine(workspace))
    drawn = drawn_images(run)
    assert drawn
    row_of = dict(list({prompt: row for row, prompt in enumerate(prompts_of(run, "train"))}.items())[:COUNT])
    prompts = list(row_of)
    image_sets = {"real": run.real, "drawn": drawn}
    paths = {
        kind: [images.paths[images.keys["train"][row]] for row in row_of.values()]
        for kind, images in image_sets.items()
        if images
    }
    seconds, summary = 0.0, "This generator has nothing to draw."
    if run.generator_id:
        each = _seconds_an_image(run, list(map(Order, prompts, paths["drawn"])))
        left = len(still_to_draw([run]))
        seconds = each * left / devices
        summary = f"{each:.2g} s an image. The other {left:,} take {seconds / 3600:.1f} hours on {devices} device(s)."
    files = {kind: [workspace.root / path for path in some] for kind, some in paths.items()}
    numbers = _gate_numbers(run, prompts, files) if run.job.uses_gate else [{} for _ in prompts]
    rows = [PreviewRow(prompt=prompt, numbers=values) for prompt, values in zip(prompts, numbers, strict=True)]
    shown = [
        row.plain() | {"pictures": {kind: thumbnail(load_image(some[index]), side=320) for kind, some in files.items()}}
        for index, row in enumerate(rows)
    ]
    page = workspace.root / "reports" / f"preview-{run.settings_id}.html"
    with workspace.writing(page) as partial:
        write_page(partial, "preview.html", summary=summary, rows=shown)
    return Preview(page=workspace.url(page), summary=summary, projected_seconds=seconds, rows=rows)


def _seconds_an_image(run: Run, orders: list[Order]) -> float:
    settings = run.job.imagine
    actor = DrawingActor(settings, run.workspace, run.local_digests, Worker(default_device(), 1, lambda event: None))
    warm_up = actor(orders[: settings.batch])  # the first batch also pays for compilation
    timed, start = orders[settings.batch :] or orders, time.perf_counter()
    if (warm_up + actor(timed)).failed:
        raise RunError("The generator gave NaN. Its VAE may not work in fp16.")
    return (time.perf_counter() - start) / len(timed)


def _gate_numbers(run: Run, prompts: list[str], files: dict[str, list[Path]]) -> list[dict[str, float]]:
    gate = run.job.gate
    clip = load_encoder(gate.encoder, default_device(), run.job.vision.random_weights)
    real, drawn = (clip.images(files[kind])[gate.image_kind] for kind in ("real", "drawn"))
    vectors = GateVectors(real, drawn, clip.texts(prompts))
    cosine_real, cosine_drawn = vectors.cosines()
    columns = {"cosine_real": cosine_real, "cosine_drawn": cosine_drawn, "alpha": vectors.alpha(gate)}
    return [{name: float(values[row]) for name, values in columns.items()} for row in range(len(prompts))]
