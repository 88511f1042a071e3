"""Where pictures say nothing, real trainings must not give "helps" or "hurts" more often than the tests' level."""

from collections import Counter
from itertools import combinations, product

import pytest

import mmtlab
from ambiguous import write_job
from mmtlab.commands.selection import Texts, select
from mmtlab.reports.compare import Choices, compare, systems_of
from mmtlab.reports.significance import LEVEL
from mmtlab.workspace import Workspace

POOL = [1, 2, 3, 4, 5, 6]
LENGTHS = {"short": 30, "long": 300}  # updates: seeds still differ widely; the training rows are known by heart


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_pictures_that_say_nothing_give_no_verdict_beyond_chance(tmp_path):
    """Every set of one, two and three seeds is drawn from a pool of trained ones, so the draws overlap."""
    workspace = tmp_path / "workspace"  # the text-only controls are shared
    false_by_seeds, drawn_by_seeds, tested = Counter(), Counter(), 0
    for pictures, length in product(("random", "grey", "identical"), LENGTHS):
        job = write_job(tmp_path / pictures, pictures)
        overrides = [f"seed={POOL}", f"train.max_updates={LENGTHS[length]}", f"data.test.mixed={job.parent}/mixed.tsv"]
        mmtlab.run(job, overrides, workspace=workspace, inline=True)
        pool = select([str(job), *overrides], Workspace.at(workspace), Texts(split="mixed")).outputs
        for count in (1, 2, 3):
            labels = Counter()
            for seeds in combinations(POOL, count):
                systems = systems_of([output for output in pool if output.seed in seeds], Choices())
                labels[compare(systems, Choices()).verdicts["gated"].label] += 1
            print(f"{pictures}, {length}, {count} seed(s): {dict(labels)}", flush=True)
            false_by_seeds[count] += labels["helps"] + labels["hurts"]
            drawn_by_seeds[count] += labels.total()
            tested += labels["not significant"]
    assert tested >= 100  # or else the verdicts were withheld, and this shows nothing
    assert false_by_seeds[1] == 0
    assert all(false_by_seeds[count] <= LEVEL * drawn for count, drawn in drawn_by_seeds.items())
