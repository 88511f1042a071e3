"""Transformer-Tiny on Multi30k En-De: mmtlab's commands beside fairseq's."""

import json
import math
import os
import time
from pathlib import Path

from bench import Bench, timed, training_of
from fairseq_peer import Fairseq
from mmtlab.corpus.subwords import Subwords
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation.metrics import Scorer

CTRANSLATE2 = """
import sys, ctranslate2
sentences = [line.split() for line in open(sys.argv[2])]
translator = ctranslate2.Translator(sys.argv[1], device="auto", intra_threads=int(sys.argv[3]))
for result in translator.translate_batch(sentences, beam_size=5, max_batch_size=128):
    print(" ".join(result.hypotheses[0]).replace("@@ ", ""))
"""


def peer(bench: Bench, name: str) -> Fairseq:
    if not bench.fairseq:
        raise SystemExit("This benchmark needs --fairseq; fairseq_peer.py says how to install it.")
    return Fairseq(bench.fairseq, bench.folder / name, bench.gpu)


def training(bench: Bench) -> dict[str, float]:
    """Target tokens a second, validation and checkpoints included. On CPU, also with two workers."""
    updates, fairseq = bench.updates or (8000 if bench.gpu else 252), peer(bench, "fairseq-speed")
    fairseq.prepare(bench.multi30k)
    theirs = fairseq.train(updates)
    result = {"fairseq_tokens_per_second": (peers := theirs["tokens"] / theirs["loop_seconds"])}
    for workers in [1] if bench.gpu else [1, 2]:
        overrides = [f"train.max_updates={updates}", f"train.workers={workers}"]
        ours = bench.mmtlab("run", *bench.en_de, *overrides, "--until", "train", workspace=f"speed-{workers}")
        record = training_of(ours.json["runs"][0])
        speed = record["target_tokens"] / record["seconds"]
        result |= {f"workers_{workers}_tokens_per_second": speed, f"workers_{workers}_ratio": speed / peers}
    return result


def whole_run(bench: Bench) -> dict[str, float]:
    """From text files to Test2016's translations."""
    updates, fairseq, start = bench.updates or 8000, peer(bench, "fairseq-whole"), time.perf_counter()
    fairseq.prepare(bench.multi30k)
    fairseq.train(updates)
    fairseq.translate("test")
    theirs, overrides = time.perf_counter() - start, [f"train.max_updates={updates}", "data.only_tests=test2016"]
    ours = bench.mmtlab("run", *bench.en_de, *overrides, workspace="whole").seconds
    return {"seconds": ours, "fairseq_seconds": theirs, "ratio": theirs / ours}


def _trained(bench: Bench) -> tuple[Fairseq, dict, dict]:
    """Both systems after the same updates. They are kept in the folder, for `parity` and `translation` to share."""
    updates, fairseq = bench.updates or 1500, peer(bench, "fairseq")
    if not (done := fairseq.folder / "done.json").exists():
        fairseq.prepare(bench.multi30k)
        done.write_text(json.dumps(fairseq.train(updates) | {"valid": fairseq.translate("valid")}))
    overrides = [f"train.max_updates={updates}", "train.average=1", "data.only_tests=[]"]
    return fairseq, json.loads(done.read_text()), bench.mmtlab("run", *bench.en_de, *overrides).json["runs"][0]


def parity(bench: Bench) -> dict[str, float]:
    """Validation BLEU, and NLL for each word, since the two split words a little differently."""
    fairseq, theirs, ours = _trained(bench)
    references = read_lines(bench.text("val", "de"))
    words, their_tokens = (
        sum(len(line.split()) + 1 for line in lines) for lines in (references, read_lines(fairseq.folder / "valid.de"))
    )
    our_tokens = sum(map(len, Subwords.load(Path(ours["model"])).encode_target(references)))
    return {
        "nll_per_word": ours["valid_nll"] * our_tokens / words,
        "fairseq_nll_per_word": theirs["valid_nll_bits"] * math.log(2) * their_tokens / words,
        "bleu": ours["scores"]["valid"]["bleu"],
        "fairseq_bleu": Scorer("de", True)(theirs["valid"], references)["bleu"],
    }


def translation(bench: Bench) -> dict[str, float]:
    """Beam 5 on Test2016: whole commands, the better of two tries."""
    fairseq, _, ours = _trained(bench)

    def fairseq_seconds() -> float:
        start = time.perf_counter()
        fairseq.translate("test")
        return time.perf_counter() - start

    arguments = ["translate", ours["model"], "--input", bench.text("test_2016_flickr", "en"), "--tokenized"]
    result = {
        "seconds": min(bench.mmtlab(*arguments).seconds for _ in range(2)),
        "fairseq_seconds": min(fairseq_seconds() for _ in range(2)),
    }
    result["ratio"] = result["fairseq_seconds"] / result["seconds"]
    if (fairseq.environment / "bin/ct2-fairseq-converter").exists():
        fairseq.call(
            "ct2-fairseq-converter",
            "--model_path",
            "checkpoints/checkpoint_last.pt",
            "--data_dir",
            "bin",
            "--output_dir",
            "ct2",
            "--force",
            "--unsafe_deserialization",  # the pickle that fairseq has just written
        )
        command = [
            fairseq.environment / "bin/python",
            "-c",
            CTRANSLATE2,
            fairseq.folder / "ct2",
            fairseq.folder / "test.en",
            os.cpu_count(),
        ]
        result["ctranslate2_seconds"] = min(timed(*command).seconds for _ in range(2))
    return result
