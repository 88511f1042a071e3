"""`mmtlab evaluate`: score a model on new rows. It needs the model folder alone, and writes nothing into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mmtlab.corpus.digests import content_key
from mmtlab.corpus.finding import find_image
from mmtlab.corpus.forms import in_form
from mmtlab.corpus.table import read_table
from mmtlab.corpus.text import tidy
from mmtlab.errors import InputError
from mmtlab.evaluation.metrics import Scorer
from mmtlab.files import write_text
from mmtlab.job.data import Columns
from mmtlab.runs.folder import RunFolder
from mmtlab.stored import Stored
from mmtlab.translator import Translator
from mmtlab.vision.pictures import wrong_pairing
from mmtlab.workspace import Workspace


@dataclass(frozen=True)
class Request:
    table: Path
    columns: Columns
    tsv_quotes: str | None
    image_folders: Sequence[Path]
    features: Path | None
    draw: bool
    beam: int | None
    length_penalty: float | None
    guidance: float | None
    metrics: Sequence[str]
    tokenizer: str | None
    output: Path | None


class Evaluated(Stored):
    models: list[str]
    scores: dict[str, dict[str, object]]  # by the table's name, as a run has them by split
    probes: dict[str, dict[str, dict[str, float]]]
    notes: list[str]


def evaluate(translator: Translator, request: Request) -> Evaluated:
    card = translator.card
    scorer = Scorer(card.target, card.tokenized, request.tokenizer)
    scorer.require(request.metrics)
    if request.output and (request.output.is_dir() or request.output.resolve() == request.table.resolve()):
        raise InputError(f"--output {request.output} is a folder or the test table itself. Name another file.")
    needs_images = translator.uses_images and not request.features
    with TemporaryDirectory() as embedded:
        cache = Path(embedded) if needs_images else None
        entries = read_table(request.table, request.columns, request.tsv_quotes, None, cache)
        if not entries:
            raise InputError(f"{request.table} has no rows.")
        sources = in_form([tidy(entry.source) for entry in entries], card.source, card.tokenized)
        formed = iter(scorer.in_form([tidy(target) for entry in entries for target in entry.targets]))
        references = [tuple(next(formed) for _ in entry.targets) for entry in entries]
        names = [entry.image for entry in entries]
        images = _image_files(names, request, translator) if needs_images and any(names) else None

        def translated(shown: Sequence[str] | None) -> list[str]:
            search = {"beam": request.beam, "length_penalty": request.length_penalty, "guidance": request.guidance}
            given = {"features": request.features, "draw": request.draw}
            return translator.translate(sources, shown, tokenized=card.tokenized, **search, **given)

        hypotheses = translated(images)
        probes = {}
        if images:
            identity = np.array([content_key(image) for image in images])
            shuffled = translated([images[row] for row in wrong_pairing(identity, seed=0)])
            probes["shuffled"] = {"bleu": scorer(shuffled, references)["bleu"]}
    if request.output:
        write_text(request.output, "".join(f"{line}\n" for line in hypotheses))
    notes = []
    if card.masked_words or card.keep_first:
        notes.append("The source was masked, as in training.")
    if card.vision.images == "both" and images and not request.draw:
        notes.append("The model saw the real image alone; its run also had a drawn one.")
    name = request.table.name.partition(".")[0]
    scores = scorer(hypotheses, references, request.metrics, sources, card.source) | {"rows": len(entries)}
    models = [str(folder) for folder in translator.folders]
    return Evaluated(models=models, scores={name: scores}, probes={name: probes}, notes=notes)


def _image_files(names: Sequence[str], request: Request, translator: Translator) -> list[str]:
    """Images are looked for in the folders given, beside the table, and where the model's run, if any, had its own."""
    run = translator.folders[0].resolve().parent
    job = RunFolder(Workspace(str(run)), run).job()
    folders = [*request.image_folders, request.table.parent, *(job.data.images if job else [])]
    found = {name: find_image(name, folders) for name in set(names)}
    if absent := [row for row, name in enumerate(names) if found[name] is None]:
        raise InputError(
            f"{request.table}: {len(absent)} of {len(names)} images are missing (first: row {absent[0] + 1}, "
            f"'{names[absent[0]]}'; looked in {', '.join(map(str, folders))}). Give their folder with --images."
        )
    return [str(found[name]) for name in names]
