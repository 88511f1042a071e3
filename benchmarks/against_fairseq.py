"""Transformer-Tiny on Multi30k En-De: mmtlab's commands beside fairseq's."""

import math
from pathlib import Path

from bench import Bench, Figures, Skipped, tokens_per_second
from fairseq_peer import Fairseq
from mmtlab.commands.run import RunSummary
from mmtlab.corpus.subwords import Subwords
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation.metrics import Scorer

PARITY_UPDATES = 1500


def training(bench: Bench) -> Figures:
    """Target tokens a second with default settings, validation and checkpoints included: inline and through Ray."""
    updates = bench.updates or (8000 if bench.gpu else 252)
    theirs = _peer(bench, updates).trained()
    their_speed = theirs.tokens / theirs.loop_seconds
    figures = {"fairseq_tokens_per_second": their_speed}
    job = bench.job(f"train.max_updates={updates}")
    for engine in ["inline"] if bench.inline else ["inline", "ray"]:
        done = bench.run(*job, "--until", "train", workspace=f"training-{engine}", inline=engine == "inline")
        speed = tokens_per_second(done.job.runs[0])
        figures[f"{engine}_tokens_per_second"] = speed
        figures[f"{engine}_ratio"] = speed / their_speed
    return figures


def whole_run(bench: Bench) -> Figures:
    """From text files to Test2016's translations."""
    updates = bench.updates or 8000
    fairseq = _peer(bench, updates)
    theirs = fairseq.trained().seconds + fairseq.translate("test").seconds
    job = bench.job(f"train.max_updates={updates}", "data.only_tests=test2016")
    ours = bench.run(*job, workspace="whole-run").seconds
    return {"seconds": ours, "fairseq_seconds": theirs, "ratio": theirs / ours}


def parity(bench: Bench) -> Figures:
    """Validation BLEU, and NLL for each word, since the two split words a little differently."""
    fairseq = _peer(bench, bench.updates or PARITY_UPDATES)
    their_nll = fairseq.trained().valid_nll_bits * math.log(2)
    ours = trained_model(bench)
    references = read_lines(bench.text("val", "de"))
    words = _tokens_with_ends(references)
    their_tokens = _tokens_with_ends(read_lines(fairseq.folder / "valid.de"))
    our_tokens = sum(map(len, Subwords.load(Path(ours.model)).encode_target(references)))
    return {
        "nll_per_word": ours.valid_nll * our_tokens / words,
        "fairseq_nll_per_word": their_nll * their_tokens / words,
        "bleu": ours.scores["valid"].bleu,
        "fairseq_bleu": Scorer("de", True)(fairseq.translate("valid").lines, references)["bleu"],
    }


def _peer(bench: Bench, updates: int) -> Fairseq:
    """Benchmarks with the same number of updates share one training of fairseq."""
    return installed_fairseq(bench, f"fairseq-{updates}", updates)


def installed_fairseq(bench: Bench, folder: str, updates: int) -> Fairseq:
    if not bench.fairseq:
        raise Skipped("No --fairseq was given. benchmarks/fairseq_peer.py says how to install it.")
    bench.require_multi30k()
    fairseq = Fairseq(bench.fairseq, bench.multi30k, bench.folder / folder, updates, bench.gpu)
    if not fairseq.has("fairseq-train"):
        raise Skipped(f"fairseq is not installed in {bench.fairseq}.")
    fairseq.folder.mkdir(exist_ok=True)
    if bench.gpu and not fairseq.sees_gpu():
        raise Skipped(f"The PyTorch in {bench.fairseq} cannot use the GPU.")
    return fairseq


def trained_model(bench: Bench) -> RunSummary:
    """`parity` and the benchmarks of decoding share it."""
    job = bench.job(f"train.max_updates={bench.updates or PARITY_UPDATES}", "train.average=1", "data.only_tests=[]")
    return bench.run(*job).job.runs[0]


def model_to_decode(bench: Bench) -> Path:
    """The one given with --model, or else one trained now."""
    return bench.model or Path(trained_model(bench).model)


def _tokens_with_ends(lines: list[str]) -> int:
    return sum(len(line.split()) + 1 for line in lines)
