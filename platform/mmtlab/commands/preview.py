"""`check --preview`: draw a few images here and now, before the cluster spends days on the rest."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmtlab.corpus.images import load_image
from mmtlab.engines.engine import ANY_DEVICE
from mmtlab.engines.inline import InlineEngine
from mmtlab.engines.worker import Worker
from mmtlab.errors import InputError, RunError
from mmtlab.job.settings import Gate
from mmtlab.model.batch import default_device
from mmtlab.runs.run import Run
from mmtlab.stages.extract import extract_for_retrieval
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
from mmtlab.vision.encoder import Encoder
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.gate import GateVectors, telling_apart, true_over_false
from mmtlab.vision.kinds import gate_kind

COUNT = 8
GATE_PAIRS = 32  # of a sentence and its real image, to try the gate on


class PreviewRow(Stored):
    prompt: str
    numbers: dict[str, float]


class Preview(Stored):
    page: str
    summary: str
    projected_seconds: float
    gate_true_over_false: float | None = None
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
        extract_for_retrieval([run], InlineEngine(workspace), ANY_DEVICE)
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
    numbers: list[dict[str, float]] = [{} for _ in prompts]
    wins = None
    if run.job.uses_gate:
        encoder = load_encoder(run.job.gate.encoder, default_device(), run.job.vision.random_weights)
        numbers = _gate_numbers(encoder, run.job.gate, prompts, files)
        if (wins := _true_over_false(encoder, run)) is not None:
            summary += f" {telling_apart(wins)}"
    rows = [PreviewRow(prompt=prompt, numbers=values) for prompt, values in zip(prompts, numbers, strict=True)]
    shown = [
        row.plain() | {"pictures": {kind: thumbnail(load_image(some[index]), side=320) for kind, some in files.items()}}
        for index, row in enumerate(rows)
    ]
    page = workspace.root / "reports" / f"preview-{run.settings_id}.html"
    with workspace.writing(page) as partial:
        write_page(partial, "preview.html", summary=summary, rows=shown)
    return Preview(
        page=workspace.url(page), summary=summary, projected_seconds=seconds, gate_true_over_false=wins, rows=rows
    )


def _seconds_an_image(run: Run, orders: list[Order]) -> float:
    settings = run.job.imagine
    actor = DrawingActor(settings, run.workspace, run.local_digests, Worker(default_device(), 1, lambda event: None))
    warm_up = actor(orders[: settings.batch])  # the first batch also pays for compilation
    timed, start = orders[settings.batch :] or orders, time.perf_counter()
    if (warm_up + actor(timed)).failed:
        raise RunError("The generator gave NaN. Its VAE may not work in fp16.")
    return (time.perf_counter() - start) / len(timed)


def _true_over_false(encoder: Encoder, run: Run) -> float | None:
    """On training rows from all over the corpus, since neighbours may share an image or a theme."""
    assert run.real
    prompts, keys = prompts_of(run, "train"), run.real.keys["train"]
    rows = range(0, len(prompts), math.ceil(len(prompts) / GATE_PAIRS))
    kind = gate_kind(run.job.gate)
    images = encoder.images([run.real.paths[keys[row]] for row in rows], [kind])[kind]
    wins = true_over_false(images, encoder.texts([prompts[row] for row in rows]), np.array(keys)[rows])
    return float(wins.mean()) if len(wins) else None


def _gate_numbers(
    encoder: Encoder, gate: Gate, prompts: list[str], files: dict[str, list[Path]]
) -> list[dict[str, float]]:
    kind = gate_kind(gate)
    real, drawn = (encoder.images(files[which], [kind])[kind] for which in ("real", "drawn"))
    vectors = GateVectors(real, drawn, encoder.texts(prompts))
    cosine_real, cosine_drawn = vectors.cosines()
    columns = {"cosine_real": cosine_real, "cosine_drawn": cosine_drawn, "alpha": vectors.alpha(gate)}
    return [{name: float(values[row]) for name, values in columns.items()} for row in range(len(prompts))]
