"""The imagine stage: give each row a drawn image, making only those that are missing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mmtlab import progress
from mmtlab.engines.engine import ANY_DEVICE, Engine
from mmtlab.engines.resources import Demand
from mmtlab.engines.worker import Worker
from mmtlab.errors import RunError
from mmtlab.files import fingerprint
from mmtlab.job.settings import Imagine
from mmtlab.runs.run import ImageSet, Run, one_seed_each, require_unchanged
from mmtlab.vision.kinds import TEXT, UNIT_EMBEDDING
from mmtlab.vision.recipes import prompt_of, recipe_of
from mmtlab.vision.store import LABEL
from mmtlab.workspace import Workspace

BATCHES_PER_TASK = 8


class Order(NamedTuple):
    """One image to draw."""

    prompt: str
    path: str  # relative to the workspace


@dataclass(frozen=True)
class Drawn:
    count: int = 0
    cut: int = 0  # prompts that were longer than the generator reads
    failed: tuple[str, ...] = ()  # prompts that gave NaN

    def __add__(self, other: "Drawn") -> "Drawn":
        return Drawn(self.count + other.count, self.cut + other.cut, self.failed + other.failed)


def imagine(runs: Sequence[Run], engine: Engine, demand: Demand = ANY_DEVICE) -> Drawn:
    runs = [run for run in one_seed_each(runs) if run.job.uses_drawn]
    for run in runs:
        translate_prompts(run)
        if run.job.imagine.generator == "retrieval":
            _retrieve(run)
    drawn = sum((_draw(group, engine, demand) for group in by_generator(runs)), Drawn())
    if drawn.cut:
        progress.say(f"{drawn.cut} prompt(s) were longer than the generator reads, and were cut.")
    return drawn


def text_key(prompt: str) -> str:
    return fingerprint(prompt, length=24)


def prompts_of(run: Run, split: str) -> list[str]:
    """Prompts come from the masked source alone. Until a prompter has translated it, the source stands in."""
    rows = run.corpus.splits[split]
    sentences = [row.source for row in rows]
    if run.prompter and (translations := run.workspace.read_json(_prompts_file(run, run.prompter))):
        # A reversed row's source is in the prompts' language already.
        sentences = [row.source if row.reverse else text for row, text in zip(rows, translations[split], strict=True)]
    return [prompt_of(sentence, run.job.data.tokenized) for sentence in sentences]


def drawn_images(run: Run) -> ImageSet | None:
    """Each row's drawn image, made yet or not. None for a method without any, and before retrieval has run."""
    if not run.job.uses_drawn:
        return None
    if run.job.imagine.generator == "retrieval":
        return _retrieved(run)
    if not run.generator_id:
        return run.given_drawn
    keys, paths = defaultdict(list), {}
    for split in run.corpus.splits:
        for prompt in prompts_of(run, split):
            key = f"{run.generator_id}-{text_key(prompt)}"
            keys[split].append(key)
            paths[key] = image_path(run, prompt)
    return ImageSet(dict(keys), paths)


def image_path(run: Run, prompt: str) -> str:
    name = text_key(prompt)
    return f"images/{run.generator_id}/{name[:2]}/{name}.png"


def by_generator(runs: Sequence[Run]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in one_seed_each(runs):
        if run.generator_id:
            groups[run.generator_id].append(run)
    return list(groups.values())


def still_to_draw(runs: Sequence[Run]) -> list[Order]:
    """The missing and the damaged images of runs that share a generator."""
    first, workspace = runs[0], runs[0].workspace
    sizes = workspace.sizes(workspace.root / f"images/{first.generator_id}")

    def is_there(path: str) -> bool:
        file = workspace.root / path
        # A bucket never shows part of an upload, and opening each of its images would take minutes.
        return bool(sizes.get(file)) and (workspace.remote or workspace.is_whole(file))

    prompts = dict.fromkeys(prompt for run in runs for split in run.corpus.splits for prompt in prompts_of(run, split))
    orders = (Order(prompt, image_path(first, prompt)) for prompt in prompts)
    return [order for order in orders if not is_there(order.path)]


class DrawingActor:
    """Holds a generator on its worker's device, and fills orders."""

    def __init__(self, settings: Imagine, workspace: Workspace, planned: Mapping[str, str], worker: Worker) -> None:
        from mmtlab.vision.painter import Painter

        self.painter = Painter(recipe_of(settings), worker.device, settings.compile)
        self.batch = settings.batch
        self.workspace = workspace
        require_unchanged(workspace, planned)

    def __call__(self, orders: list[Order]) -> Drawn:
        """Threads compress and write an image while the next is drawn."""
        failed, writing = [], []
        with ThreadPoolExecutor(2) as pool:
            for start in range(0, len(orders), self.batch):
                batch = orders[start : start + self.batch]
                images = self.painter.draw([order.prompt for order in batch])
                for order, image in zip(batch, images, strict=True):
                    if image is None:
                        failed.append(order.prompt)
                    else:
                        writing.append(pool.submit(self._write, image, self.workspace.root / order.path))
        for future in writing:
            future.result()
        cut = self.painter.too_long([order.prompt for order in orders])
        return Drawn(len(orders), cut, tuple(failed))

    def _write(self, image: Any, file: Path) -> None:
        with self.workspace.writing(file) as partial_file:
            image.save(partial_file, compress_level=3)


def _draw(runs: Sequence[Run], engine: Engine, demand: Demand) -> Drawn:
    first, total = runs[0], Drawn()
    settings, workspace = first.job.imagine, first.workspace
    with workspace.holding(f"imagine-{first.generator_id}", "the same drawn images"):
        orders = still_to_draw(runs)
        if not orders:
            return total
        label = workspace.root / f"images/{first.generator_id}" / LABEL
        workspace.write_json(label, {"model": recipe_of(settings).model})
        size = settings.batch * BATCHES_PER_TASK
        tasks = [orders[start : start + size] for start in range(0, len(orders), size)]
        actor = partial(DrawingActor, settings, workspace, first.local_digests)
        with progress.bar("imagine", len(orders), "images") as bar:
            for drawn in engine.pool("imagine", actor, tasks, demand):
                bar.update(drawn.count)
                total += drawn
                if len(drawn.failed) == drawn.count:  # a broken set-up must not run on for days
                    break
    if total.failed:
        count, example = len(total.failed), total.failed[0]
        raise RunError(f"The generator gave NaN for {count} prompt(s), so no image was kept for: {example}")
    return total


def _sources(run: Run) -> dict[str, list[str]]:
    return {split: [row.source for row in rows] for split, rows in run.corpus.splits.items()}


def _prompts_file(run: Run, prompter: Run) -> Path:
    return prompter.folder.prompts_file(fingerprint(_sources(run)))


def translate_prompts(run: Run) -> None:
    if not (prompter := run.prompter):
        return
    file = _prompts_file(run, prompter)
    if run.workspace.read_json(file):
        return
    from mmtlab.translator import Translator

    translator, tokenized = Translator([prompter.folder.fetch_model()]), run.job.data.tokenized
    translations = {split: translator.translate(lines, tokenized=tokenized) for split, lines in _sources(run).items()}
    run.workspace.write_json(file, translations)


def _captioned(run: Run, split: str) -> list[tuple[str, str]]:
    assert run.real
    return [(row.source, key) for row, key in zip(run.corpus.splits[split], run.real.keys[split], strict=True)]


def _places_files(run: Run) -> dict[str, Path]:
    """For each split, the file that holds each row's place among the training rows."""
    pool_id, folder = fingerprint(_captioned(run, "train")), run.workspace.root / "images/retrieval"
    if run.retriever_id:  # it searches with the prompts, which these decide
        pool_id = fingerprint(
            pool_id, run.retriever_id, run.job.data.tokenized, run.prompter and run.prompter.settings_id
        )
    return {split: folder / f"{fingerprint(pool_id, _captioned(run, split))}.json" for split in run.corpus.splits}


def _retrieve(run: Run) -> None:
    for split, file in _places_files(run).items():
        if not run.workspace.read_json(file):
            run.workspace.write_json(file, {"places": _nearest(run, split)}, indent=None)


def _nearest(run: Run, split: str) -> list[int]:
    """Each row's place among the training rows. A retriever's vectors must be in the store."""
    from mmtlab.vision.retrieval import by_caption, by_similarity

    if not run.retriever_id:
        return by_caption(_captioned(run, split), _captioned(run, "train"))
    assert run.real
    pool = run.real.keys["train"]
    prompts = run.retriever_vectors(TEXT).table([text_key(prompt) for prompt in prompts_of(run, split)])
    images = run.retriever_vectors(UNIT_EMBEDDING).table(pool)
    return by_similarity(prompts.whole().numpy(), run.real.keys[split], images.whole().numpy(), pool)


def _retrieved(run: Run) -> ImageSet | None:
    assert run.real
    keys = {}
    for split, file in _places_files(run).items():
        if not (stored := run.workspace.read_json(file)):
            return None
        keys[split] = [run.real.keys["train"][place] for place in stored["places"]]
    return ImageSet(keys, run.real.paths)
