"""A sweep's figures."""

from collections.abc import Mapping, Sequence

from mmtlab.job.space import Range, Space
from mmtlab.reports.plots import new_plot, png
from mmtlab.runs.trials import Trial

MARKS = {"complete": ("o", "complete"), "pruned": ("x", "pruned, at its last rung")}


def sweep_plots(
    space: Space, trials: Sequence[Trial], metric: str, importance: Mapping[str, float]
) -> dict[str, bytes]:
    """PNGs by name: the score against each key, and the keys' importance."""
    plots = {}
    for key, values in space.items():
        axes = plots[f"score-{key}"] = new_plot(f"Validation {metric.upper()}", key)
        for state, (marker, label) in MARKS.items():
            points = [(trial.params[key], trial.score) for trial in trials if trial.state == state]
            if points:
                choices, scores = zip(*points, strict=True)
                axes.scatter(choices, scores, marker=marker, label=label)
        if isinstance(values, Range) and values.log:
            axes.set_xscale("log")
    if importance:
        plots["importance"] = new_plot("Importance", "share")
        plots["importance"].barh(list(importance)[::-1], list(importance.values())[::-1])
    return {name: png(axes) for name, axes in plots.items()}
