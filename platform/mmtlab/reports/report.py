"""The self-contained HTML report."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from mmtlab.corpus.images import load_image
from mmtlab.corpus.text import is_chinese
from mmtlab.errors import InputError
from mmtlab.files import read_json, write_text
from mmtlab.reports import plots
from mmtlab.reports.systems import System
from mmtlab.reports.tables import tables_of
from mmtlab.workspace import Workspace

GALLERY = 12


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(loader=PackageLoader("mmtlab.reports"), autoescape=True, trim_blocks=True)
    write_text(path, environment.get_template(template).render(**values))


def write_report(path: Path, systems: Sequence[System], comparison: dict[str, Any], workspace: Workspace) -> None:
    split = comparison["judged_on"][0]
    histories = {
        system.name: [read_json(out.folder / "training.json")["history"] for out in system.outputs if out.folder]
        for system in systems
    }
    judged = [system for system in systems if system.name in comparison["verdicts"]]
    figures = {
        "Learning curves": plots.learning_curves(systems, histories),
        f"Gates and image similarity on {split}": [axes for s in judged for axes in plots.distributions(s, split)],
    }
    drawn = {
        title: [(axes.get_title("left"), plots.data_url(plots.png(axes))) for axes in some]
        for title, some in figures.items()
        if some
    }
    gallery = _gallery(systems, judged, split, workspace)
    write_page(path, "report.html", comparison=comparison, tables=tables_of(comparison), figures=drawn, gallery=gallery)


def _gallery(systems: Sequence[System], judged: list[System], split: str, workspace: Workspace) -> list[dict[str, Any]]:
    """The rows whose translations are least alike, from each system's first seed, whichever system is right."""
    rows = {system.name: system.outputs[0].splits[split] for system in systems}
    chinese = is_chinese(systems[0].results["scorer"]["language"])

    def words(sentence: str) -> list[str]:
        return list(sentence) if chinese else [f"{word} " for word in sentence.split()]

    def disagreement(row: int) -> float:
        sets = [set(words(each["hypotheses"][row])) for each in rows.values()]
        return sum(len(a ^ b) / max(1, len(a | b)) for a in sets for b in sets)

    def marked(hypothesis: str, reference: str) -> list[tuple[str, bool]]:
        ours = words(hypothesis)
        operations = SequenceMatcher(None, ours, words(reference), autojunk=False).get_opcodes()
        return [("".join(ours[start:end]), kind != "equal") for kind, start, end, _, _ in operations if end > start]

    def column(name: str) -> list[Any]:
        return next((each[name] for each in rows.values() if each.get(name)), [])

    def picture(paths: list[str], row: int, attention: Sequence[float] = ()) -> str | None:
        if not paths:
            return None
        if not Path(paths[row]).is_absolute():
            workspace.fetch(workspace.root / paths[row])
        try:
            return plots.thumbnail(load_image(workspace.root / paths[row]), attention)
        except InputError:  # the images have moved since the run; the text is still worth showing
            return None

    references, entries = column("references"), []
    for row in sorted(range(len(references)), key=disagreement, reverse=True)[:GALLERY]:
        if not disagreement(row):
            break
        pictures = [(kind, picture(column(f"{kind}_images"), row)) for kind in ("real", "drawn")]
        for system in judged:
            own = rows[system.name]
            if own["attention"][row]:
                base = own.get("real_images") or own.get("drawn_images") or []
                pictures.append((f"{system.name} attends", picture(base, row, own["attention"][row])))
        entries.append(
            {
                "source": column("sources")[row] if column("sources") else "",
                "reference": references[row],
                "pictures": [(caption, url) for caption, url in pictures if url],
                "hypotheses": {name: marked(each["hypotheses"][row], references[row]) for name, each in rows.items()},
            }
        )
    return entries
