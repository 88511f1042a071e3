import json
import resource
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from helpers import CPU, FROM_SCRATCH, assert_same_weights, cli, examples_of, network_of, run_inline
from mmtlab import RunError
from mmtlab.job.load import load_jobs
from mmtlab.job.settings import Loss, Train
from mmtlab.model.batch import Shape
from mmtlab.model.objective import objective
from mmtlab.training.batching import BUCKETS, BatchPlan
from mmtlab.training.gradients import Piece
from mmtlab.training.loop import Trainer, learning_rate
from mmtlab.training.rehearsal import rehearse
from mmtlab.training.step import Step, Update
from mmtlab.workspace import Workspace


def preset(small, name, *overrides):
    job = load_jobs(small, [f"method={name}", *overrides])[0]
    return job, job.fusion.module if job.multimodal else None


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1, max_size=300), st.integers(20, 900))
def test_batching_keeps_every_row_once_within_its_budget(lengths, tokens):
    source, target = np.array(lengths).T
    plan = BatchPlan(source, target, Train(tokens_per_update=3 * tokens, batch_tokens=tokens), seed=1)
    for epoch in (plan.epoch(0), plan.epoch(1)):
        micros = [micro for update in epoch for micro in update]
        assert len(epoch) == plan.updates_per_epoch
        assert sorted(np.concatenate([micro.rows for micro in micros])) == list(range(len(lengths)))
        assert len({micro.shape for micro in micros}) <= BUCKETS
        for rows, shape in micros:
            assert (
                0 < len(rows) <= shape.rows
                and source[rows].max() <= shape.source
                and target[rows].max() <= shape.target
            )
            assert shape.rows == 1 or shape.rows * max(shape.source, shape.target) <= tokens


def test_learning_rate_schedules():
    assert [learning_rate(n, 8000, Train()) for n in (1000, 2000, 8000)] == pytest.approx([0.0025, 0.005, 0.0025])
    linear = Train(lr=1, warmup=0.1, schedule="linear")
    assert [learning_rate(n, 1000, linear) for n in (50, 100, 550, 1000)] == pytest.approx([0.5, 1, 0.5, 0], abs=0.002)


def test_the_flat_step_equals_plain_adamw():
    ours, plain, batch = network_of("gated"), network_of("gated"), examples_of().batch(np.arange(7))
    step, scales = Step(ours, Train(weight_decay=0.1, precision="fp32"), Loss()), torch.tensor([0.03, 0.1])
    optimizer = torch.optim.AdamW(plain.parameters(), 0.01, (0.9, 0.98), weight_decay=0.1)
    for number in (1, 2, 3):
        step.accumulate(Update([[Piece(batch, seed=0)]], scales, tokens=1))
        loss = objective(plain, batch, scales, Loss(), False)["loss"]
        assert_close(step.update(number, 0.01)[0], loss.detach())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def test_muon_moves_matrices_as_pytorchs_does_and_leaves_the_rest_to_adam():
    ours, plain = network_of("gated"), network_of("gated")
    step = Step(ours, Train(optimizer="muon", weight_decay=2), Loss())
    matrices = {layer.weight for layer in plain.modules() if isinstance(layer, torch.nn.Linear)}
    others = [weight for weight in plain.parameters() if weight not in matrices]
    adam = torch.optim.AdamW(others, 0.01, (0.9, 0.98), weight_decay=2)
    muon = torch.optim.Muon(list(matrices), 0.01, weight_decay=2, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for number in (1, 2, 3):
        for own, theirs in zip(ours.parameters(), plain.parameters(), strict=True):
            theirs.grad = own.grad.normal_().clone()
        step.update(number, 0.01)
        adam.step()
        muon.step()
    for own, theirs in zip(ours.parameters(), plain.parameters(), strict=True):
        assert_close(own, theirs, rtol=0, atol=1e-3 if theirs in matrices else 1e-6)  # PyTorch's iterates in bf16


@pytest.mark.parametrize("name", FROM_SCRATCH)
def test_the_gpu_step_never_reads_a_value(small, name):
    """Meta tensors have no values, so any host read or value-dependent shape, which would break a capture, raises."""
    (job, fusion), meta = preset(small, name), torch.device("meta")
    network, batch = (
        network_of(fusion, dropout=0.1).to(meta),
        examples_of(device=meta).batch(np.arange(5), Shape(8, 10, 10)),
    )
    objective(network, batch, torch.ones(2, device=meta), job.loss, fixed_shapes=True)["loss"].backward()
    untrained = [name for name, weight in network.named_parameters() if weight.grad is None]
    assert untrained == (["fusion.attention.key.bias"] if name == "selective" else [])  # a softmax cancels it


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", FROM_SCRATCH)
def test_captured_and_uncaptured_steps_agree(small, name):
    losses, gpu = [], torch.device("cuda:0")
    for graphs in (True, False):
        job, fusion = preset(small, name, f"train.cuda_graphs={graphs}")
        examples, place = examples_of(60, device=gpu), small.parent / str(graphs)
        trainer = Trainer(job, network_of(fusion).to(gpu), examples, examples, Workspace.at(place), place)
        losses.append([record["loss"] for record in trainer.fit(lambda event: None).history])
        assert bool(trainer.step.graphs) == graphs
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


@pytest.mark.parametrize(
    "overrides", [[], ["train.ema=0.9", "train.clip_norm=0.5", "train.precision=bf16"], ["train.optimizer=muon"]]
)
def test_an_interrupted_loop_ends_with_the_same_weights(small, overrides):
    job, _ = preset(small, "imco", "train.checkpoint_seconds=0", "train.max_updates=14", *overrides)

    def trainer(name):
        examples, place = examples_of(60, device=CPU), small.parent / name
        return Trainer(job, network_of("imco", dropout=0.2), examples, examples, Workspace.at(place), place)

    def interrupt(event):
        if event.update == 9:
            raise KeyboardInterrupt

    broken, unbroken = trainer("broken"), trainer("unbroken")
    with pytest.raises(KeyboardInterrupt):
        broken.fit(interrupt)
    broken.checkpoints.wait()
    resumed = trainer("broken")
    assert (resumed.fit(lambda event: None).resumed_from, unbroken.fit(lambda event: None).resumed_from) == (9, 0)
    assert torch.equal(resumed.step.weights, unbroken.step.weights)


@pytest.mark.parametrize(("final_nll", "chosen"), [(1.5, [6, 9, 12]), (2.5, [3])])
def test_the_model_is_the_mean_of_the_last_snapshots_unless_the_best_validates_better(small, final_nll, chosen):
    job, _ = preset(small, "transformer", "train.average=3", "train.validate_every=3")
    examples, network, seen = examples_of(60), network_of(None), {}
    trainer = Trainer(job, network, examples, examples, Workspace.at(small.parent), small.parent / "c")
    scores = iter([2.0, 3.0, 3.0, 3.0, final_nll])
    trainer._valid_nll = lambda *_: next(scores)

    def keep(update, nll):
        seen[update] = {name: weight.clone() for name, weight in network.weights().items()}

    summary = trainer.fit(lambda event: None, keep)
    assert (summary.averaged_updates, summary.valid_nll) == (chosen, min(2.0, final_nll))
    means = {name: torch.stack([seen[update][name] for update in chosen]).mean(0) for name in seen[12]}
    assert_close(network.weights(), means)
    assert not torch.allclose(network.backbone.output_weight, seen[12]["backbone.target_embedding.weight"])


def test_the_summary_gives_the_final_weights_validation_loss(small):
    job, _ = preset(small, "transformer", "train.precision=fp32")
    examples, network = examples_of(60), network_of(None, dropout=0.2)
    trainer = Trainer(job, network, examples, examples, Workspace.at(small.parent), small.parent / "c")
    summary, batch = trainer.fit(lambda event: None), examples.batch(np.arange(60))
    logits = network(batch._replace(images=None))[0] @ network.backbone.output_weight.T
    plain = cross_entropy(logits[batch.target_mask], batch.target[batch.target_mask])
    assert summary.valid_nll == pytest.approx(plain.item(), abs=1e-5)


def test_a_rehearsal_gives_true_sizes_and_writes_nothing(small):
    job, _ = preset(small, "imco", "train.validate_every=1", "train.max_updates=30", "train.checkpoint_seconds=1000")
    examples, before = examples_of(60), set(small.parent.rglob("*"))
    footprint = rehearse(job, network_of("imco"), examples)
    assert set(small.parent.rglob("*")) == before
    assert footprint.model_bytes == 4 * footprint.parameters < footprint.peak_bytes

    folder, counts = small.parent / "checkpoints", []
    trainer = Trainer(job, network_of("imco"), examples, examples, Workspace.at(small.parent), folder)

    def count_snapshots(*_):
        trainer.checkpoints.wait()
        counts.append(len(list(folder.glob("snapshot-*"))))

    assert trainer.fit(lambda event: None, count_snapshots).parameters == footprint.parameters
    vectors = footprint.checkpoint_bytes / trainer.step.weights.nbytes
    assert vectors - 1 <= 2 * len(trainer.step.state) + max(counts) <= vectors


def test_a_rehearsal_finds_a_decoder_that_cannot_search(small):
    network = network_of(None)
    network.backbone.start = lambda memory: None
    with pytest.raises(AttributeError, match="step"):
        rehearse(preset(small, "transformer")[0], network, examples_of())


def test_early_stopping(small):
    run = run_inline(small, "train.patience=2", "train.max_updates=2000", "train.lr=0.05")["runs"][0]
    scores = [
        r["valid_nll"] for r in json.loads(Path(run["dir"], "training.json").read_text())["history"] if "valid_nll" in r
    ]
    assert run["updates"] < 2000 and scores.index(min(scores)) == len(scores) - 3


def test_nan_names_its_update_and_spares_the_other_runs(small):
    with pytest.raises(RunError, match=r"wild-seed1: The loss became NaN or infinite at update [23]\."):
        run_inline(small, "method=[wild,transformer]", "variants.wild={preset: transformer, train: {lr: 1e30}}")
    scored = small.parent.glob("workspace/runs/*/evaluations/*/results.json")
    assert [file.parents[2].name.split("-")[0] for file in scored] == ["transformer"]


def test_a_full_disk_gives_one_message_and_loses_nothing(small):
    """A limit on file size stands in for the disk: snapshots fit under it, and checkpoints do not."""
    command = [
        "run",
        small,
        "--inline",
        "tracking.enabled=false",
        "train.checkpoint_seconds=0",
        "--workspace",
        small.parent / "w",
    ]
    full = cli(*command, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert "Cannot write" in full.stderr and "make room" in full.stderr
    assert not list(small.parent.glob("w/runs/*/checkpoints/.*"))
    assert_same_weights(run_inline(small, workspace=small.parent / "w")["runs"][0], run_inline(small)["runs"][0])
