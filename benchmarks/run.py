"""Measure mmtlab beside its peers, in one run on one machine. Prints one JSON line for each benchmark."""

import json
from collections.abc import Sequence

from against_fairseq import parity, training, whole_run
from against_transformers import fine_tuning, generation, greedy_parity
from bench import Skipped
from commands import commands, served
from decoding import many_sentences, one_sentence, translation
from drawing import drawing
from extraction import extraction, photographs
from memory import many_images, memory
from methods import methods
from neighbour import neighbour
from options import bench_of, chosen, parser_for
from overheads import scale, start_up
from sweeps import sweep_gain, sweep_overhead

BESIDE_PEERS = training, whole_run, parity, methods, extraction, photographs, drawing
DECODING = translation, many_sentences, one_sentence
PRETRAINED = fine_tuning, generation, greedy_parity
ALONE = neighbour, memory, many_images, sweep_overhead, sweep_gain, start_up, scale, commands, served
ALL = {benchmark.__name__: benchmark for benchmark in (*BESIDE_PEERS, *DECODING, *PRETRAINED, *ALONE)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, ALL)
    options = parser.parse_intermixed_args(arguments)
    names = chosen(parser, options, ALL)
    with bench_of(options) as bench:
        for name in names:
            try:
                figures = {key: round(value, 4) for key, value in ALL[name](bench).items()}
            except Skipped as reason:
                print(json.dumps({"benchmark": name, "skipped": str(reason)}), flush=True)
            else:
                print(json.dumps({"benchmark": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
