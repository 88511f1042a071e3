"""Figures for the report."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from mmtlab.evaluation.distribution import Distribution
from mmtlab.reports.comparison import Comparison
from mmtlab.reports.labels import CONTROLS, METRICS, system_label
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
    "cosine_paired": "Cosine of a real image with its drawn one",
    "cosine_unrelated": "Cosine of unrelated images",
}


def new_plot(title: str, x_label: str) -> Axes:
    axes = Figure(figsize=(4.2, 2.9), dpi=150, layout="constrained").add_subplot()
    axes.set_title(title, fontsize=10, loc="left", parse_math=False)
    axes.set_xlabel(x_label, fontsize=8, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def png(axes: Axes) -> bytes:
    return _saved(axes, "png")


def pdf(axes: Axes) -> bytes:
    with rc_context({"pdf.fonttype": 42}):  # publishers refuse Matplotlib's Type 3 fonts
        return _saved(axes, "pdf")


def _saved(axes: Axes, form: str) -> bytes:
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(fontsize=7, frameon=False).get_texts():
            text.set_parse_math(False)
    assert isinstance(axes.figure, Figure)
    out = io.BytesIO()
    axes.figure.savefig(out, format=form)
    axes.figure.set_layout_engine(None)  # the layout stays for the next format, which spares it half its work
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


def gains(comparison: Comparison) -> list[Axes]:
    """For each method, what it gains over its controls and its shuffles, with 95% intervals."""
    plots = []
    for name in comparison.verdicts:
        tests = [test for test in comparison.tests if test.family == "verdict" and test.system == name]
        axes = new_plot(f"{system_label(name)}: gains", f"{METRICS[comparison.metric]}, with 95% intervals")
        for place, test in enumerate(tests):
            margin = None if test.lacks else test.interval[1] - test.delta
            axes.errorbar(test.delta, place, xerr=margin, marker="o", capsize=3, color="C0")
        axes.axvline(0, color="grey", linewidth=0.8)
        against = [f"against\n{CONTROLS.get(test.kind, test.against)}" for test in tests]
        axes.set_yticks(range(len(tests)), against, parse_math=False)
        axes.set_ylim(len(tests) - 0.5, -0.5)
        plots.append(axes)
    return plots


def learning_curves(systems: Sequence[System]) -> list[Axes]:
    """One plot for each loss term, with one line for each seed."""
    logs = {system: [out.folder.training() for out in system.outputs if out.folder] for system in systems}
    plots = []
    recorded = {term for each in logs.values() for log in each if log for record in log.history for term in record}
    own = {
        term: term for term in sorted(recorded - {"update", "lr", *CURVES})
    }  # a method's own losses go by their names
    for term, title in (CURVES | own).items():
        axes = new_plot(title, "update")
        for index, system in enumerate(systems):
            for turn, log in enumerate(filter(None, logs[system])):
                if records := [record for record in log.history if term in record]:
                    axes.plot(
                        [record["update"] for record in records],
                        [record[term] for record in records],
                        label=None if turn else system_label(system.name),
                        color=f"C{index}",
                        linewidth=1.2,
                        marker="." if len(records) < 3 else "",
                    )
        if axes.lines:
            plots.append(axes)
    return plots


def distributions(system: System, split: str) -> list[Axes]:
    """The first seed's gates, and the likeness of its two images before and after OT."""

    def histogram(title: str, x_label: str, series: Mapping[str, Distribution]) -> Axes:
        axes = new_plot(f"{system_label(system.name)}: {title}", x_label)
        for label, values in series.items():
            edges = np.linspace(values.range[0], values.range[1], len(values.counts) + 1)
            axes.stairs(values.counts, edges, fill=True, alpha=0.55, label=f"{label}, mean {values.mean:.2f}")
        return axes

    found = system.first.splits[split].diagnostics
    plots = []
    if "alpha" in found:
        plots.append(histogram("similarity gate", "α, the drawn image's weight", {"α": found["alpha"]}))
    if "fusion_gate" in found:
        plots.append(histogram("learnt gate", "gate at each source token", {"gate": found["fusion_gate"]}))
    if "cosine_paired_after_ot" in found:
        for when in ("before", "after"):
            series = {name: found[f"cosine_{name}_{when}_ot"] for name in ("paired", "unrelated")}
            plots.append(histogram(f"real and drawn, {when} OT", "cosine of the mean patches", series))
    return plots
