"""Several training corpora: weights, the reverse direction, rows without an image, and a test set's own mask."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmtlab
from helpers import rows_of, run_inline, with_clip
from mmtlab import InputError
from mmtlab.corpus.rows import read_corpus
from mmtlab.job.load import load_jobs
from mmtlab.job.settings import Train
from mmtlab.training.batching import BatchPlan


@pytest.fixture
def both(small):
    (small.parent / "news.tsv").write_text("source\ttarget\n" + "".join(f"News {n}.\tMeldung {n}.\n" for n in range(9)))
    return f"data.train=[{small.parent}/train.tsv, {{table: {small.parent}/news.tsv, weight: 2}}]"


@given(st.lists(st.tuples(st.integers(1, 30), st.sampled_from([0.25, 1, 2, 2.5])), min_size=2, max_size=60), st.data())
def test_an_epoch_follows_the_weights_and_keeps_rows_without_images_apart(rows, data):
    lengths, weights = map(np.array, zip(*rows, strict=True))
    with_images = data.draw(st.integers(0, len(rows)))
    plan = BatchPlan(lengths, lengths, Train(tokens_per_update=64, batch_tokens=64), 1, weights, with_images)
    micros = [micro for update in plan.epoch(0) for micro in update]
    assert len(micros) == plan.updates_per_epoch
    assert all(len(set(micro.rows < with_images)) == 1 and len(micro.rows) <= micro.shape.rows for micro in micros)
    taken = Counter(row for micro in micros for row in micro.rows)
    assert all(abs(taken[row] - weight) < 1.5 for row, weight in enumerate(weights))


def test_a_fractional_weight_takes_other_rows_each_epoch():
    lengths = np.full(100, 5)
    plan = BatchPlan(lengths, lengths, Train(), 1, np.full(100, 0.5))
    first, second = ({row for (micro, *_) in plan.epoch(epoch) for row in micro.rows} for epoch in (0, 1))
    assert len(first) == len(second) == 50 and first != second


@pytest.mark.parametrize("method", ["gated", "imco"])
def test_rows_without_an_image_train_the_text_path(small, toy, both, method):
    overrides = [f"method={method}", both, *with_clip(toy), "evaluate.probes=no_image", "data.columns.image=image"]
    run = run_inline(small, *overrides, "controls=permuted")["runs"][0]
    assert "9 training row(s) name no image" in " ".join(run["notes"])
    rows = rows_of(run)
    assert mmtlab.load(run["model"]).translate(rows["sources"]) == rows["probes"]["no_image"][0]


@pytest.mark.parametrize("policy", ["refuse", "drop"])
def test_an_image_that_is_named_but_lost_is_no_text_row(small, both, policy):
    (small.parent / "images/train3.png").unlink()
    data = load_jobs(small, [both, f"data.missing_images={policy}"])[0].data
    if policy == "refuse":
        with pytest.raises(InputError, match="train: 1 of 50 .first: row 4, 'train3.png'"):
            read_corpus(data, need_images=True)
    else:
        corpus = read_corpus(data, need_images=True)
        assert (len(corpus.splits["train"]), len(corpus.text_only)) == (40, 9)


def test_a_reversed_corpus_and_a_weight_each_make_another_run(small):
    table = small.parent / "train.tsv"
    lists = [f"[{table}]", f"[{{table: {table}, weight: 2}}]", f"[{table}, {{table: {table}, reverse: true}}]"]
    runs = [run_inline(small, f"data.train={each}", until="train")["runs"][0]["dir"] for each in lists]
    assert len(set(runs)) == 3 and runs[0] == run_inline(small, until="train")["runs"][0]["dir"]
    rows = read_corpus(load_jobs(small, [f"data.train={lists[2]}"])[0].data, False).training
    assert [(row.target, row.source) for row in rows[41:]] == [(row.source, row.target) for row in rows[:41]]


def test_a_known_corpus_in_both_directions(data):
    train = [{"split": "train"}, {"split": "train", "reverse": True, "weight": 0.5}]
    settings = {"corpus": "multi30k", "root": data / "multi30k", "source": "en", "target": "de", "train": train}
    rows = read_corpus(load_jobs({"data": settings})[0].data, False).training
    assert len(rows) == 58_000 and rows[29_000].source.startswith("zwei junge") and rows[29_000].weight == 0.5


def test_a_test_set_with_its_own_mask_trains_nothing_again(small):
    first = run_inline(small)["runs"][0]
    masked = run_inline(small, f"data.test.colours={{table: {small.parent}/test.tsv, mask: {{colors: true}}}}")["runs"][
        0
    ]
    assert masked["dir"] == first["dir"] and "word_accuracy" not in masked["scores"]["mine"]
    assert all("[mask]" in source for source in rows_of(masked, "colours")["sources"])
    assert 0 <= masked["scores"]["colours"]["word_accuracy"] <= 100


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.valid={table: a.tsv, weight: 2}", "only a training split"),
        ("data.train={table: a.tsv, mask: {colors: true}}", "only a test set"),
        ("data.train=[{split: train}]", "needs a known corpus"),
        ("data.train={source: a.en}", "needs a target file"),
        ("data.missing_targets=translate", "needs pretrained.model"),
    ],
)
def test_settings_that_cannot_apply_are_refused(small, override, message):
    with pytest.raises(InputError, match=message):
        load_jobs(small, [override])
