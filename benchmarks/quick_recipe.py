"""jobs/multi30k/quick_en_de.yaml as a user runs it, and then its model through `mmtlab translate`."""

from pathlib import Path

from bench import Bench, Figures, tokens_per_second
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation.metrics import Scorer


def quick_recipe(bench: Bench) -> Figures:
    """`translate_gap` is the BLEU by which the command's Test2016 differs from the run's own."""
    length = [f"train.max_updates={bench.updates}"] if bench.updates else []
    done = bench.run(*bench.job(*length, recipe="quick_en_de"), workspace="quick-recipe", inline=True)
    run = done.job.runs[0]
    sources = bench.text("test_2016_flickr", "en")
    translated = bench.mmtlab("translate", run.model, "--input", sources, "--tokenized")
    lines = translated.json["translations"]
    bleu = Scorer("de", True)(lines, read_lines(sources.with_suffix(".de")))["bleu"]
    own_lines = Path(run.translations["test2016"]).read_text(encoding="utf-8").splitlines()
    return {
        "seconds": done.seconds,
        "tokens_per_second": tokens_per_second(run),
        **{f"{split}_bleu": scores.bleu for split, scores in run.scores.items()},
        "translate_seconds": translated.seconds,
        "translate_other_lines": sum(line != own for line, own in zip(lines, own_lines, strict=True)),
        "translate_gap": abs(bleu - run.scores["test2016"].bleu),
    }
