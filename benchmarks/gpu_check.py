"""Everything that needs a GPU, in under eight minutes on an H100. It fails if a part breaks or misses a check.

It needs no Ray, MLflow or network, and skips the parts whose tools or data are absent. The benchmarks are shortened, so
start-up weighs on the ratios of whole commands; run.py takes them at full length.
"""

import os
import platform
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from against_fairseq import training, whole_run
from bench import ROOT, Bench
from captured import captured
from decoding import translation
from drawing import drawing
from extraction import extraction
from gpu_part import Part, log_of, outcome_within
from gpu_report import Bound, Outcome, Report
from imco_memory import imco_in_24_gb, imco_memory
from methods import methods
from mmtlab import __version__
from options import bench_of, chosen, parser_for, path, positive
from quick_recipe import quick_recipe
from sweeps import sweep_gain

MINUTES = 8
SPARE_SECONDS = 25  # to start, and to clear the scratch folder
PEER_UPDATES = 250  # the same for each part, so that fairseq trains once

# Each budget is about twice what 8 ms an update, and the programs' start-up, would give. The weightiest come first.
PARTS = [
    Part(captured, 80, checks=(Bound("*_gap", most=0.005), Bound("*_fall", least=0.001))),
    Part(imco_memory, 50),
    Part(imco_in_24_gb, 50, checks=(Bound("peak_gb", most=24),)),
    Part(
        quick_recipe,
        130,
        checks=(Bound("valid_bleu", least=40), Bound("translate_gap", most=0.5)),
        targets=(Bound("valid_bleu", least=42), Bound("seconds", most=60)),
    ),
    Part(
        methods,
        140,
        updates=200,
        count=2000,
        targets=(Bound("selective_ratio", least=5), Bound("easy2hard_ratio", least=5), Bound("imco_ratio", least=2)),
    ),
    Part(extraction, 80, count=512, targets=(Bound("ratio", least=1.5),)),
    Part(training, 150, updates=PEER_UPDATES, targets=(Bound("inline_ratio", least=10),)),
    Part(whole_run, 60, updates=PEER_UPDATES, targets=(Bound("ratio", least=6),)),
    Part(translation, 80, updates=PEER_UPDATES, count=1, targets=(Bound("ratio", least=3),)),
    Part(drawing, 100, count=4, overrides=("imagine.steps=10",), targets=(Bound("ratio", least=1.5),)),
    Part(
        sweep_gain,
        160,
        updates=200,
        count=4,
        overrides=("train.validate_every=25", "evaluate.beam=1"),
        targets=(Bound("ratio", least=4),),
    ),
]


def check(parts: Sequence[Part], bench: Bench, file: Path, minutes: float = MINUTES) -> Report:
    """Run the parts in turn, and write the report anew after each. All budgets grow with `minutes`."""
    stretch = minutes / MINUTES
    deadline = time.monotonic() + 60 * minutes - SPARE_SECONDS * stretch
    report = Report(
        device=torch.cuda.get_device_name() if bench.gpu else "CPU",
        versions={"mmtlab": __version__, "torch": torch.__version__, "Python": platform.python_version()},
        parts={part.name: Outcome() for part in parts},
    )
    report.write(file)
    for part in parts:
        start = time.monotonic()
        outcome = _take_turn(part, bench, part.budget * stretch, deadline - start)
        outcome.seconds = round(time.monotonic() - start, 1)
        if outcome.status == "failed":
            outcome.log = log_of(part, bench)
        report.parts[part.name] = outcome
        report.write(file)
        print(outcome.text(part.name), end="\n\n", flush=True)
    return report


def _take_turn(part: Part, bench: Bench, budget: float, left: float) -> Outcome:
    if left > 0 and (outcome := outcome_within(part, bench, min(budget, left))):
        return outcome
    if budget <= left:
        return Outcome(status="failed", reason=f"It took over {budget:.0f} s. On a slower GPU, raise --minutes.")
    # A benchmark may go without its turn, but a check that has not been made must not pass.
    return Outcome(status="not run" if part.checks else "skipped", reason="No time was left. Name it to run it alone.")


def main(arguments: Sequence[str] | None = None) -> int:
    parts = {part.name: part for part in PARTS}
    parser = parser_for(__doc__, parts)
    parser.add_argument("--report", type=path, default=ROOT / "build/gpu-check.json", help="a .txt is put beside it")
    parser.add_argument("--minutes", type=positive, default=MINUTES, help="for the whole check")
    parser.add_argument("--allow-cpu", action="store_true", help="try the check itself, where there is no GPU")
    options = parser.parse_intermixed_args(arguments)
    names = chosen(parser, options, parts)
    if options.report.suffix != ".json":
        parser.error("--report must name a .json file.")
    if not (torch.cuda.is_available() or options.allow_cpu):
        parser.error(f"PyTorch {torch.__version__} finds no GPU that it can use. Check the driver with nvidia-smi.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    with bench_of(options) as bench:
        report = check([parts[name] for name in names], bench, options.report, options.minutes)
    print(f"{report.conclusion}\nThe report is {options.report}, with a summary beside it.")
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
