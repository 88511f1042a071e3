"""A pre-trained translator through mmtlab, beside transformers' own trainer and `generate`."""

import time
from pathlib import Path

import mmtlab
from bench import ROOT, Bench, Figures, Pairs, require_installed, tokens_per_second, training_of
from inputs import write_pairs
from mmtlab.commands.run import RunSummary
from mmtlab.corpus.text import read_lines
from mmtlab.job.load import load_jobs
from mmtlab.model.kernels import keep_freed_memory

PLAIN = ROOT / "benchmarks/plain_seq2seq.py"
RECIPE = "t5_en_de"


def fine_tuning(bench: Bench) -> Figures:
    """Target tokens a second over one epoch of the same pairs."""
    require_installed("accelerate")
    table = _write_table(bench, "train", bench.count or (29_000 if bench.gpu else 600))
    ours = _run(bench, f"data.train={table}", "train.max_epochs=1")
    theirs = bench.python(PLAIN, "train", _model_name(bench), table).json
    if theirs["tokens"] != training_of(ours).target_tokens:
        raise RuntimeError(f"Seq2SeqTrainer did other work than mmtlab: {theirs}")
    speed, their_speed = tokens_per_second(ours), theirs["tokens"] / theirs["seconds"]
    return {"tokens_per_second": speed, "trainer_tokens_per_second": their_speed, "ratio": speed / their_speed}


def generation(bench: Bench) -> Figures:
    """Beam 5 with the published weights, once they are loaded."""
    return _beside_generate(bench, bench.count or (1014 if bench.gpu else 200), beam=5)


def greedy_parity(bench: Bench) -> Figures:
    """How many validation sentences get `generate`'s very translation."""
    return _beside_generate(bench, bench.count or 1014, beam=1)


def _beside_generate(bench: Bench, count: int, beam: int) -> Figures:
    sources = [source for source, _ in _raw_pairs(bench, "val")[:count]]
    file = bench.folder / "sources.txt"
    file.write_text("\n".join(sources), encoding="utf-8")
    untrained = _run(bench, f"data.train={_write_table(bench, 'val', 2)}", "train.max_updates=0")
    keep_freed_memory()  # as `mmtlab translate` does
    translator = mmtlab.load(untrained.model)
    started = time.perf_counter()
    lines = translator.translate(sources, beam=beam)
    seconds = time.perf_counter() - started
    theirs = bench.python(PLAIN, "translate", _model_name(bench), file, beam).json
    return {
        "sentences": len(sources),
        "same": sum(ours.split() == line.split() for ours, line in zip(lines, theirs["lines"], strict=True)),
        "seconds": seconds,
        "generate_seconds": theirs["seconds"],
        "ratio": theirs["seconds"] / seconds,
    }


def _run(bench: Bench, *overrides: str) -> RunSummary:
    """Seq2SeqTrainer validates nothing by default, so mmtlab gets two rows for it."""
    valid = _write_table(bench, "val", 2)
    job = bench.job(f"data.valid={valid}", "data.only_tests=[]", "tracking.enabled=false", *overrides, recipe=RECIPE)
    return bench.run(*job, "--until", "train", inline=True).job.runs[0]


def _model_name(bench: Bench) -> str | None:
    file, *overrides = bench.job(recipe=RECIPE)
    pretrained = load_jobs(file, overrides)[0].pretrained
    return pretrained and pretrained.model


def _raw_pairs(bench: Bench, split: str) -> Pairs:
    bench.require_multi30k()
    sides = (read_lines(bench.multi30k / f"data/task1/raw/{split}.{language}.gz") for language in ("en", "de"))
    return [(" ".join(source.split()), " ".join(target.split())) for source, target in zip(*sides, strict=True)]


def _write_table(bench: Bench, split: str, count: int) -> Path:
    """Rows without quotes, which a table's reader and a plain split take alike."""
    pairs = [pair for pair in _raw_pairs(bench, split) if '"' not in "".join(pair)][:count]
    return write_pairs(bench.folder / f"{split}-{count}.tsv", pairs)
