"""Beam 5 with one model's weights: mmtlab beside fairseq and CTranslate2."""

import time
from pathlib import Path
from statistics import median

import mmtlab
from against_fairseq import installed_fairseq, model_to_decode
from bench import Bench, Figures, Skipped, Timed
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation.metrics import Scorer
from same_weights import SameWeights

TEST = "test_2016_flickr"
SHORTCUTS = {"prune_2": ("--prune", 2), "prune_1": ("--prune", 1), "greedy": ("--beam", 1)}


def translation(bench: Bench) -> Figures:
    """Test2016: whole commands, the best of three tries."""
    model, peers = _model_and_peers(bench, "translation")
    tries = range(bench.count or 3)
    ours = min((_translate(bench, model, bench.text(TEST, "en")) for _ in tries), key=lambda done: done.seconds)
    theirs = min(peers.with_fairseq() for _ in tries)
    references = read_lines(bench.text(TEST, "de"))
    figures = {
        "seconds": ours.seconds,
        "fairseq_seconds": theirs.seconds,
        "ratio": theirs.seconds / ours.seconds,
        "bleu": _bleu(ours.json["translations"], references),
        "fairseq_bleu": _bleu(theirs.lines, references),
    }
    if peers.fairseq.has("ct2-fairseq-converter"):
        theirs = min(peers.with_ctranslate2("test.en") for _ in tries)
        figures["ctranslate2_seconds"] = theirs.seconds
        figures["ctranslate2_ratio"] = theirs.seconds / ours.seconds
        figures["ctranslate2_bleu"] = _bleu(theirs.lines, references)
    return figures


def many_sentences(bench: Bench) -> Figures:
    """20,000 distinct training sentences: whole commands, beside CTranslate2 in fp32 and in int8.

    The greedy search is the floor for any pruning, and the validation set shows its cost on unseen sentences.
    """
    model, peers = _model_and_ctranslate2(bench, "many-sentences")
    pairs = list(dict(bench.pairs("train")).items())[: bench.count or 20_000]
    sources, references = map(list, zip(*pairs, strict=True))
    file = peers.fairseq.folder / "sources.txt"
    file.write_text("\n".join(sources), encoding="utf-8")
    peers.write("many.en", sources)
    ours = _translate(bench, model, file)
    figures = {"sentences": len(sources), "seconds": ours.seconds, "bleu": _bleu(ours.json["translations"], references)}
    for compute_type in ("float32", "int8"):
        theirs = peers.with_ctranslate2("many.en", compute_type)
        figures[f"{compute_type}_seconds"] = theirs.seconds
        figures[f"{compute_type}_ratio"] = theirs.seconds / ours.seconds
        figures[f"{compute_type}_bleu"] = _bleu(theirs.lines, references)
    for name, options in SHORTCUTS.items():
        ours = _translate(bench, model, file, *options)
        figures[f"{name}_seconds"] = ours.seconds
        figures[f"{name}_ratio"] = figures["float32_seconds"] / ours.seconds
        figures[f"{name}_bleu"] = _bleu(ours.json["translations"], references)
    for name, options in {"exact": (), **SHORTCUTS}.items():
        translations = _translate(bench, model, bench.text("val", "en"), *options).json["translations"]
        figures[f"{name}_validation_bleu"] = _bleu(translations, read_lines(bench.text("val", "de")))
    return figures


def one_sentence(bench: Bench) -> Figures:
    """The median wait for one validation sentence from a loaded model, beside CTranslate2 in fp32."""
    model, peers = _model_and_ctranslate2(bench, "one-sentence")
    sources = read_lines(bench.text("val", "en"))[: bench.count or 200]
    peers.write("singly.en", sources)
    translator, seconds = mmtlab.load(model), []
    for source in sources:
        started = time.perf_counter()
        translator.translate([source], tokenized=True, beam=5)
        seconds.append(time.perf_counter() - started)
    ours, theirs = median(seconds), peers.ctranslate2_latency("singly.en")
    return {"milliseconds": 1000 * ours, "ctranslate2_milliseconds": 1000 * theirs, "ratio": theirs / ours}


def _model_and_peers(bench: Bench, folder: str) -> tuple[Path, SameWeights]:
    fairseq = installed_fairseq(bench, folder, updates=1)
    model = model_to_decode(bench)
    return model, SameWeights.of(model, fairseq, read_lines(bench.text(TEST, "en")))


def _model_and_ctranslate2(bench: Bench, folder: str) -> tuple[Path, SameWeights]:
    if not installed_fairseq(bench, folder, updates=1).has("ct2-fairseq-converter"):
        raise Skipped(f"CTranslate2 is not installed in {bench.fairseq}.")
    return _model_and_peers(bench, folder)


def _translate(bench: Bench, model: Path, sources: Path, *options: object) -> Timed:
    return bench.mmtlab("translate", model, "--input", sources, "--tokenized", "--beam", 5, *options)


def _bleu(lines: list[str], references: list[str]) -> float:
    return Scorer("de", True)(lines, references)["bleu"]
