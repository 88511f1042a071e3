"""Figures for the report."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from mmtlab.reports.systems import System

CURVES = {
    "valid_nll": "Validation NLL",
    "nll": "Training NLL",
    "loss": "Total loss",
    "ce": "Cross-entropy",
    "ce_second": "Cross-entropy, second pass",
    "kl": "KL between the passes",
    "ot": "Optimal transport",
    "itc": "Image-text contrast",
}


def new_plot(title: str, x_label: str) -> Axes:
    axes = Figure(figsize=(4.2, 2.9), dpi=150, layout="constrained").add_subplot()
    axes.set_title(title, fontsize=10, loc="left", parse_math=False)
    axes.set_xlabel(x_label, fontsize=8, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def png(axes: Axes) -> bytes:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=7, frameon=False)
    assert isinstance(axes.figure, Figure)
    out = io.BytesIO()
    axes.figure.savefig(out, format="png")
    return out.getvalue()


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(image: Image.Image, attention: Sequence[float] = (), side: int = 192) -> str:
    """The image as a data URL, darkened where the attention is low."""
    pixels = np.asarray(image.resize((side, side), Image.Resampling.BICUBIC), np.float32)
    if attention:
        grid = np.array(attention, np.float32).reshape(round(len(attention) ** 0.5), -1)
        pixels = (
            pixels
            * (0.2 + 0.8 * np.asarray(Image.fromarray(grid).resize((side, side), Image.Resampling.BILINEAR)))[..., None]
        )
    out = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(out, "JPEG", quality=85)
    return data_url(out.getvalue(), "jpeg")


def learning_curves(systems: Sequence[System], histories: dict[str, list[list[dict[str, float]]]]) -> list[Axes]:
    """One plot for each loss term, with one line for each seed."""
    plots = []
    for term, title in CURVES.items():
        axes = new_plot(title, "update")
        for index, system in enumerate(systems):
            for seed, history in enumerate(histories[system.name]):
                if points := [(record["update"], record[term]) for record in history if term in record]:
                    style = {"color": f"C{index}", "linewidth": 1.2, "marker": "." if len(points) < 3 else ""}
                    axes.plot(*zip(*points, strict=True), label=None if seed else system.name, **style)  # type: ignore[arg-type]
        plots += [axes] if axes.lines else []
    return plots


def distributions(system: System, split: str) -> list[Axes]:
    """The first seed's gates, and the likeness of its two images before and after OT."""

    def histogram(title: str, x_label: str, series: dict[str, dict[str, Any]]) -> Axes:
        axes = new_plot(f"{system.name}: {title}", x_label)
        for label, values in series.items():
            edges = np.linspace(values["range"][0], values["range"][1], len(values["counts"]) + 1)
            axes.stairs(values["counts"], edges, fill=True, alpha=0.55, label=f"{label}, mean {values['mean']:.2f}")
        return axes

    found, plots = system.results.get("diagnostics", {}).get(split, {}), []
    if "alpha" in found:
        plots.append(histogram("similarity gate", "α, the drawn image's weight", {"α": found["alpha"]}))
    if "fusion_gate" in found:
        plots.append(histogram("learnt gate", "gate at each source token", {"gate": found["fusion_gate"]}))
    for when in ("before", "after") if "cosine_paired_after_ot" in found else ():
        series = {name: found[f"cosine_{name}_{when}_ot"] for name in ("paired", "unrelated")}
        plots.append(histogram(f"real and drawn, {when} OT", "cosine of the mean patches", series))
    return plots
