"""Starting from another model, and going on from a finished run."""

from pathlib import Path

import pytest
import torch

from helpers import assert_same_weights, rows_of, run_inline, weights_of, with_clip
from mmtlab import InputError
from mmtlab.training import loop


def test_init_from_takes_the_weights_the_shape_and_the_vocabulary(small, toy):
    first = run_inline(small)["runs"][0]
    small.write_text("\n".join(line for line in small.read_text().splitlines() if not line.startswith("model:")))
    train = small.parent / "train.tsv"
    train.write_text("\n".join(train.read_text().splitlines()[:20]))
    copy = run_inline(small, "train.init_from=transformer", "train.max_updates=0", "method=rdrop")["runs"][0]
    assert_same_weights(first, copy)
    assert rows_of(copy)["hypotheses"] == rows_of(first)["hypotheses"]

    overrides = [f"train.init_from={first['dir']}", "train.lr=1e-9", *with_clip(toy)]
    weights = weights_of(run_inline(small, "method=doubly_attentive", *overrides)["runs"][0])
    torch.testing.assert_close({name: weights[name] for name in weights_of(first)}, weights_of(first))
    assert any(name.startswith("fusion.") for name in weights)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.width=32", "model.width is 32, but train.init_from has 16"),
        ("data.text=tokenized", "reads and writes raw text"),
        ("pretrained.model=t5", "no pre-trained backbone"),
        ("train.init_from=./nowhere", "no such folder"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(small, override, message):
    run_inline(small, "train.max_updates=1", until="train")
    with pytest.raises(InputError, match=message):
        run_inline(small, "train.init_from=transformer", override)


@pytest.mark.parametrize("first_length", [8, 10])  # on a validation, and between two
def test_more_updates_go_on_to_the_weights_of_an_unbroken_run(small, first_length):
    recipe = ["train.ema=0.9", "train.average=3"]
    short = run_inline(small, *recipe, f"train.max_updates={first_length}", until="train")["runs"][0]
    before = weights_of(short)
    longer = run_inline(small, *recipe, "train.max_updates=14", until="train")["runs"][0]
    unbroken = run_inline(small, *recipe, "train.max_updates=14", workspace=small.parent / "other", until="train")
    assert longer["resumed_from"] == first_length and longer["updates"] == 14
    assert_same_weights(longer, unbroken["runs"][0])
    torch.testing.assert_close(weights_of(short), before)


@pytest.mark.parametrize("change", ["train.schedule=linear", "train.warmup=0.3"])
def test_a_schedule_that_depends_on_the_length_starts_again(small, change):
    short = run_inline(small, change, "train.max_updates=4", until="train")["runs"][0]
    assert not Path(short["dir"], "checkpoints").exists()
    assert run_inline(small, change, until="train")["runs"][0]["resumed_from"] == 0


@pytest.mark.parametrize("change", ["train.max_updates=6", "seed=2", "train.lr=0.004"])
def test_only_a_shorter_run_of_the_same_settings_is_gone_on_from(small, change):
    run_inline(small, "train.max_updates=8", until="train")
    assert run_inline(small, change, until="train")["runs"][0]["resumed_from"] == 0


def test_a_large_model_keeps_few_snapshots_and_still_goes_on(small, monkeypatch):
    monkeypatch.setattr(loop, "KEPT_SNAPSHOT_BYTES", 0)
    short = run_inline(small, until="train")["runs"][0]
    assert len(list(Path(short["dir"]).glob("checkpoints/*"))) == 2  # the last state, and the best weights
    assert run_inline(small, "train.max_updates=16", until="train")["runs"][0]["resumed_from"] == 12
