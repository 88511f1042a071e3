"""The rows whose translations are least alike, from each system's first seed, whichever system is right."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from mmtlab.corpus.images import load_image
from mmtlab.errors import InputError
from mmtlab.job.languages import language_of
from mmtlab.reports.plots import thumbnail
from mmtlab.reports.systems import System

SIZE = 12


class Example(NamedTuple):
    source: str
    reference: str
    pictures: list[tuple[str, str]]  # captions and data URLs
    hypotheses: dict[str, list[tuple[str, bool]]]  # by system: pieces of text, and whether the reference lacks them


def gallery(systems: Sequence[System], methods: Sequence[System], split: str) -> list[Example]:
    """`methods` are the systems whose attention is shown."""
    written = {system.name: system.first.splits[split].rows for system in systems}
    references = written[systems[0].name].references
    sources = next((rows.sources for rows in written.values() if rows.sources), None)
    spaced = language_of(systems[0].first.scorer.language).spaced

    def words(sentence: str) -> list[str]:
        return [f"{word} " for word in sentence.split()] if spaced else list(sentence)

    def disagreement(row: int) -> float:
        sets = [set(words(rows.hypotheses[row])) for rows in written.values()]
        return sum(len(a ^ b) / max(1, len(a | b)) for a in sets for b in sets)

    differing = sorted(filter(disagreement, range(len(references))), key=disagreement, reverse=True)
    return [
        Example(
            source=sources[row] if sources else "",
            reference=references[row],
            pictures=_pictures(methods, split, row),
            hypotheses={
                name: _marked(words(rows.hypotheses[row]), words(references[row])) for name, rows in written.items()
            },
        )
        for row in differing[:SIZE]
    ]


def _marked(hypothesis: list[str], reference: list[str]) -> list[tuple[str, bool]]:
    operations = SequenceMatcher(None, hypothesis, reference, autojunk=False).get_opcodes()
    return [("".join(hypothesis[start:end]), kind != "equal") for kind, start, end, _, _ in operations if end > start]


def _pictures(methods: Sequence[System], split: str, row: int) -> list[tuple[str, str]]:
    plain: dict[str, str | None] = {}
    attended = {}
    for system in methods:
        rows = system.first.splits[split].rows
        for kind, paths in (("real", rows.real_images), ("drawn", rows.drawn_images)):
            if paths and not plain.get(kind):
                plain[kind] = _picture(system, paths[row])
        paths = rows.real_images or rows.drawn_images
        if paths and rows.attention and rows.attention[row]:
            attended[f"{system.name} attends"] = _picture(system, paths[row], rows.attention[row])
    return [(caption, url) for caption, url in (plain | attended).items() if url]


def _picture(system: System, path: str, attention: Sequence[float] = ()) -> str | None:
    assert system.first.folder
    workspace = system.first.folder.workspace
    file = Path(path) if Path(path).is_absolute() else workspace.fetch(workspace.root / path)
    try:
        return thumbnail(load_image(file), attention)
    except InputError:  # the images have moved since the run; the text is still worth showing
        return None
