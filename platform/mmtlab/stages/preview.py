"""`check --preview`: draw a few images here and now, before the cluster spends days on the rest."""

import time
from collections.abc import Sequence
from typing import Any

from mmtlab.corpus.images import load_image
from mmtlab.errors import InputError, RunError
from mmtlab.evaluation.plots import thumbnail
from mmtlab.evaluation.report import write_page
from mmtlab.model.batch import default_device
from mmtlab.stages.engine import Engine
from mmtlab.stages.imagine import Drawer, imagine, set_prompts, still_to_draw
from mmtlab.stages.run import Run
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.gate import GateVectors

COUNT = 8


def draw_preview(runs: Sequence[Run], devices: int) -> dict[str, Any]:
    run = next((run for run in runs if run.job.uses_drawn), None)
    if run is None:
        raise InputError("No method of this job draws images, so there is nothing to preview.")
    if run.prompter and not run.prompter.trained:
        raise InputError("The prompts come from a text-only model. Train it first: `mmtlab run JOB --until prepare`.")
    job, root = run.job, run.workspace.root
    set_prompts(run)
    if "generator" not in run.ids:
        imagine([run], Engine())
    rows = list({prompt: row for row, prompt in enumerate(run.prompts["train"])}.values())[:COUNT]
    prompts, drawn = [run.prompts["train"][row] for row in rows], [run.paths[run.drawn["train"][row]] for row in rows]
    seconds, summary = 0.0, "This generator has nothing to draw."
    if "generator" in run.ids:
        drawer, wanted = Drawer(job.imagine, run.workspace), list(zip(prompts, drawn, strict=True))
        drawer(wanted[: job.imagine.batch])  # the first batch also pays for warm-up and compilation
        timed, start = wanted[job.imagine.batch :] or wanted, time.perf_counter()
        if drawer(timed)["failed"] or not all((root / path).exists() for path in drawn):
            raise RunError("The generator gave NaN. Its VAE may not work in fp16.")
        each, left = (time.perf_counter() - start) / len(timed), len(still_to_draw([run]))
        seconds = each * left / devices
        summary = f"{each:.2g} s an image. The other {left:,} take {seconds / 3600:.1f} hours on {devices} device(s)."
        del drawer
    images = {"real": [run.paths[run.real["train"][row]] for row in rows]} if run.real else {}
    images["drawn"] = drawn
    numbers = {}
    if job.uses_gate:
        clip = load_encoder(job.gate.encoder, default_device(), job.vision.random_weights)
        real, made = (clip.images([root / path for path in paths])[job.gate.image_kind] for paths in images.values())
        vectors = GateVectors(real, made, clip.texts(prompts))
        numbers = dict(
            zip(("cosine_real", "cosine_drawn", "alpha"), (*vectors.cosines(), vectors.alpha(job.gate)), strict=True)
        )
    entries = [
        {"prompt": p, "numbers": {name: float(v[i]) for name, v in numbers.items()}} for i, p in enumerate(prompts)
    ]
    pictures = [
        {kind: thumbnail(load_image(root / paths[i]), side=320) for kind, paths in images.items()}
        for i in range(len(rows))
    ]
    page = root / "reports" / f"preview-{run.settings_id}.html"
    write_page(
        page,
        "preview.html",
        summary=summary,
        rows=[e | {"pictures": p} for e, p in zip(entries, pictures, strict=True)],
    )
    run.workspace.push(page)
    return {"page": run.workspace.url(page), "summary": summary, "projected_seconds": seconds, "rows": entries}
