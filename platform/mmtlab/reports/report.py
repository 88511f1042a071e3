"""The self-contained HTML report, and its figures as PDFs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from mmtlab.files import write_text
from mmtlab.reports import plots
from mmtlab.reports.comparison import Comparison
from mmtlab.reports.gallery import gallery
from mmtlab.reports.systems import System
from mmtlab.reports.tables import tables_of


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(loader=PackageLoader("mmtlab.reports"), autoescape=True, trim_blocks=True)
    write_text(path, environment.get_template(template).render(**values))


def write_report(page: Path, systems: Sequence[System], comparison: Comparison) -> None:
    """The PDFs go into the folder `figures` beside the page."""
    split = comparison.judged_on[0]
    methods = [system for system in systems if system.name in comparison.verdicts]
    sections = {
        "Gains": plots.gains(comparison),
        "Learning curves": plots.learning_curves(systems),
        f"Gates and image similarity on {split}": [axes for s in methods for axes in plots.distributions(s, split)],
    }
    figures = {
        heading: [(axes.get_title("left"), plots.data_url(plots.png(axes))) for axes in section]
        for heading, section in sections.items()
        if section
    }
    examples = gallery(systems, methods, split)
    write_page(
        page, "report.html", comparison=comparison, tables=tables_of(comparison), figures=figures, gallery=examples
    )
    for number, axes in enumerate((axes for section in sections.values() for axes in section), 1):
        name = "-".join(re.findall(r"\w+", axes.get_title("left").lower()))[:60]
        file = page.with_name("figures") / f"{number:02}-{name}.pdf"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(plots.pdf(axes))
