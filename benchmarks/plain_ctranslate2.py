"""Beam 5 with CTranslate2, on the model in ./ct2. It runs in fairseq's environment."""

import sys
import time
from pathlib import Path
from statistics import median

sys.modules["torch"] = None  # CTranslate2 imports it for its converters, and a user who only translates has none

import ctranslate2  # noqa: E402

SENTENCES_AT_ONCE = 64


def whole_file(sentences: list[list[str]], device: str, lanes: int, compute_type: str) -> None:
    """On CPU it is fastest with a batch on each core."""
    translator = ctranslate2.Translator("ct2", device, compute_type=compute_type, inter_threads=lanes, intra_threads=1)
    for result in translator.translate_batch(sentences, beam_size=5, max_batch_size=SENTENCES_AT_ONCE):
        print(*result.hypotheses[0])


def singly(sentences: list[list[str]], device: str, lanes: int, compute_type: str) -> None:
    """Prints the median seconds for one sentence."""
    translator = ctranslate2.Translator("ct2", device, compute_type=compute_type, intra_threads=lanes)
    seconds = []
    for sentence in sentences:
        started = time.perf_counter()
        translator.translate_batch([sentence], beam_size=5)
        seconds.append(time.perf_counter() - started)
    print(median(seconds))


if __name__ == "__main__":
    work, file, device, lanes, compute_type = sys.argv[1:]
    sentences = [line.split() for line in Path(file).read_text().splitlines()]
    {"file": whole_file, "singly": singly}[work](sentences, device, int(lanes), compute_type)
