"""The imagine stage: give each row a drawn image, making only those that are missing."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mmtlab import progress
from mmtlab.errors import RunError
from mmtlab.files import atomic, fingerprint, write_json
from mmtlab.job.settings import Imagine
from mmtlab.stages.engine import Engine
from mmtlab.stages.run import Run, text_key
from mmtlab.vision.recipes import prompt_of, recipe_of
from mmtlab.workspace import Workspace

BATCHES_PER_TASK = 8


class Drawer:
    def __init__(self, settings: Imagine, workspace: Workspace) -> None:
        from mmtlab.model.batch import default_device
        from mmtlab.vision.painter import Painter

        self.painter = Painter(recipe_of(settings), default_device(), settings.compile)
        self.batch, self.workspace = settings.batch, workspace

    def __call__(self, wanted: list[tuple[str, str]]) -> dict[str, Any]:
        """Draw each (prompt, path). Threads compress and write an image while the next is drawn."""
        failed, writing = [], list[Future[None]]()
        with ThreadPoolExecutor(2) as pool:
            for start in range(0, len(wanted), self.batch):
                some = wanted[start : start + self.batch]
                for (prompt, path), image in zip(some, self.painter.draw([prompt for prompt, _ in some]), strict=True):
                    if image is None:
                        failed.append(prompt)
                    else:
                        writing.append(pool.submit(self._write, image, self.workspace.root / path))
        for future in writing:
            future.result()
        return {"count": len(wanted), "failed": failed, "cut": self.painter.too_long([prompt for prompt, _ in wanted])}

    def _write(self, image: Any, file: Path) -> None:
        with atomic(file) as partial:
            image.save(partial, compress_level=3)
        self.workspace.push(file)


def set_prompts(run: Run, translate: bool = True) -> None:
    """Prompts come from the masked source alone. Without `translate`, sources stand in for their translations."""
    sources = {split: [row.source for row in rows] for split, rows in run.corpus.splits.items()}
    if run.prompter:
        file = run.prompter.folder / f"prompts-{fingerprint(sources)}.json"
        if translate and not run.workspace.files(file):
            import mmtlab

            run.workspace.pull(run.prompter.folder / "model")
            translator, tokenized = mmtlab.load(run.prompter.folder / "model"), run.job.data.tokenized
            write_json(
                file, {split: translator.translate(lines, tokenized=tokenized) for split, lines in sources.items()}
            )
            run.workspace.push(file)
        sources = run.read(file) if run.workspace.files(file) else sources
    run.prompts = {
        split: [prompt_of(line, run.job.data.tokenized) for line in lines] for split, lines in sources.items()
    }
    if "generator" in run.ids:
        run.drawn = {
            split: [f"{run.ids['generator']}-{text_key(p)}" for p in prompts] for split, prompts in run.prompts.items()
        }
        for key in (key for keys in run.drawn.values() for key in keys):
            generator, name = key.split("-")
            run.paths[key] = f"images/{generator}/{name[:2]}/{name}.png"


def still_to_draw(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """The prompt and path of each missing image of runs that share a generator."""
    workspace = runs[0].workspace
    there = set(workspace.files(workspace.root / "images" / runs[0].ids["generator"]))
    wanted = {
        run.paths[key]: prompt
        for run in runs
        for split, keys in run.drawn.items()
        for key, prompt in zip(keys, run.prompts[split], strict=True)
    }
    return [(prompt, path) for path, prompt in wanted.items() if workspace.root / path not in there]


def by_generator(runs: Sequence[Run]) -> list[list[Run]]:
    generators = dict.fromkeys(run.ids["generator"] for run in runs if "generator" in run.ids)
    return [[run for run in runs if run.ids.get("generator") == generator] for generator in generators]


def imagine(runs: Sequence[Run], engine: Engine) -> dict[str, int]:
    counts = {"images_drawn": 0, "prompts_cut": 0}
    for run in runs:
        if run.job.uses_drawn:
            set_prompts(run)
            if run.job.imagine.generator == "retrieval":
                _retrieve(run)
    for group in by_generator(runs):
        settings, workspace, failed = group[0].job.imagine, group[0].workspace, []
        with workspace.lock(f"imagine-{group[0].ids['generator']}"):
            wanted, size = still_to_draw(group), settings.batch * BATCHES_PER_TASK
            if not wanted:
                continue
            tasks = [wanted[start : start + size] for start in range(0, len(wanted), size)]
            with progress.bar("imagine", len(wanted), "images") as bar:
                for done in engine.pool(Drawer, (settings, workspace), tasks):
                    bar.update(done["count"])
                    counts["images_drawn"] += done["count"]
                    counts["prompts_cut"] += done["cut"]
                    failed += done["failed"]
                    if len(done["failed"]) == done["count"]:  # a broken set-up must not run on for days
                        break
        if failed:
            raise RunError(f"The generator gave NaN for {len(failed)} prompt(s), so no image was kept for: {failed[0]}")
    if counts["prompts_cut"]:
        progress.say(f"{counts['prompts_cut']} prompt(s) were longer than the generator reads, and were cut.")
    return counts


def _retrieve(run: Run) -> None:
    captioned = {
        split: [(row.source, key) for row, key in zip(rows, run.real[split], strict=True)]
        for split, rows in run.corpus.splits.items()
    }
    pool, pool_id = captioned["train"], fingerprint(captioned["train"])
    for split, queries in captioned.items():
        file = run.workspace.root / "images/retrieval" / f"{fingerprint(pool_id, queries)}.json"
        if not run.workspace.files(file):
            from mmtlab.vision.retrieval import retrieve

            write_json(file, {"places": retrieve(queries, pool)}, indent=None)
            run.workspace.push(file)
        run.drawn[split] = [pool[place][1] for place in run.read(file)["places"]]
