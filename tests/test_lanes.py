"""The CPU step on several threads."""

import math
import random
import threading
import time
from contextlib import contextmanager
from statistics import mean, stdev

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from helpers import CPU, FROM_SCRATCH, examples_of, network_of
from mmtlab.job.load import load_jobs
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.fusions import Memory
from mmtlab.model.fusions.gated import Gated
from mmtlab.model.network import Network
from mmtlab.model.objective import objective
from mmtlab.model.transformer import Transformer
from mmtlab.training import batching
from mmtlab.training.loop import Trainer
from mmtlab.training.step import Step
from mmtlab.training.updates import Updates
from mmtlab.workspace import Workspace


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(batching, "PIECE_TOKENS", 32)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def job_of(small, method, *overrides):
    return load_jobs(small, [f"method={method}", "train.max_updates=6", "train.checkpoint_seconds=0", *overrides])[0]


def trainer_of(job, network, place, rows=60):
    examples = examples_of(rows)
    return Trainer(job, network, examples, examples, Workspace.at(place), place)


def stop_at(trainer, update):
    def interrupt(event):
        if event.update == update:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.fit(interrupt)
    trainer.checkpoints.wait()


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_pieces_add_up_to_their_micro_batches(small, method):
    job, examples = job_of(small, method, "train.precision=fp32"), examples_of(60)
    ours, plain = (network_of(job.fusion.module if job.multimodal else None) for _ in range(2))
    step = Step.of(job, ours)
    updates = Updates(job, examples, step)
    assert step.on_lanes and updates.plan.pieces_per_micro_batch == 4
    update = next(updates.after(0))
    step.accumulate(update)

    wholes = [examples.batch(micro.rows) for micro in updates.plan.epoch(0)[0]]
    shares = [objective(plain, batch, update.scales, job.loss, fixed_shapes=False) for batch in wholes]
    sum(share["loss"] for share in shares).backward()
    for summed, whole in zip(ours.parameters(), plain.parameters(), strict=True):
        assert_close(summed.grad, torch.zeros_like(whole) if whole.grad is None else whole.grad)
    assert step.active == set(shares[0])
    for name in step.active - {"cosine_unrelated"}:  # which pairs each row with its neighbour in the piece
        assert_close(step.terms[step.term_names.index(name)], sum(share[name] for share in shares))


@pytest.mark.parametrize(("method", "precision"), [("gated", "fp32"), ("imco", "fp32"), ("imco", "bf16")])
def test_weights_depend_on_neither_lanes_nor_timing_nor_resuming(small, method, precision):
    job, seen, delays = job_of(small, method, f"train.precision={precision}"), set(), random.Random(0)

    def dawdle(*_):
        seen.add((threading.get_ident(), torch.get_num_threads()))
        time.sleep(delays.random() / 100)

    def trainer(name):
        network = network_of(method, dropout=0.2)
        network.fusion.register_forward_hook(dawdle)
        return trainer_of(job, network, small.parent / name)

    with threads(2):
        stop_at(trainer("resumed"), 3)
        assert torch.get_num_threads() == 2
    assert [count for _, count in seen] == [1, 1]
    with threads(3):
        resumed = trainer("resumed")
        summary = resumed.fit(lambda event: None)
    with threads(1):
        alone = trainer("alone")
        assert alone.fit(lambda event: None).history == summary.history
    assert summary.resumed_from == 3
    assert torch.equal(resumed.step.weights, alone.step.weights)


def test_every_piece_has_its_own_dropout(small):
    job = job_of(small, "transformer")
    updates = Updates(job, examples_of(60), Step.of(job, network_of(None)))
    seeds = [piece.seed for update in updates.after(0) for pieces in update.micro_batches for piece in pieces]
    assert len(set(seeds)) == len(seeds) > 20

    network = network_of(None, dropout=0.2)
    step, update = Step.of(job, network), next(updates.after(0))
    piece, losses = next(iter(update.micro_batches[0])), []
    for seed in (1, 2, 1):
        step.accumulate(update._replace(micro_batches=[[piece._replace(seed=seed)]]))
        losses.append(float(step.update(1, rate=0)[0]))
    assert losses[0] == losses[2] != losses[1]


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_bf16_gives_nearly_fp32s_gradient(small, method):
    gradients = []
    for precision in ("fp32", "bf16"):
        job = job_of(small, method, f"train.precision={precision}", "train.tokens_per_update=32")
        step = Step.of(job, network_of(job.fusion.module if job.multimodal else None, dropout=0.1))
        step.accumulate(next(Updates(job, examples_of(), step).after(0)))
        gradients.append(step.weights.grad)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98 and not torch.equal(*gradients)


def test_bf16_reaches_fp32s_validation_loss_within_seed_noise(small, monkeypatch):
    monkeypatch.undo()
    rng = random.Random(0)

    def nearly_copied(rows):
        sources = [[rng.randrange(3, 12)] for _ in range(rows)]
        targets = [[token if rng.random() < 0.8 else rng.randrange(3, 12)] * 2 for (token,) in sources]
        return Examples(*(Sentences([[*ids, 0] for ids in side], CPU) for side in (sources, targets)), None)

    train, valid = nearly_copied(1000), nearly_copied(200)

    def loss(precision, seed):
        recipe = "{max_updates: 50, validate_every: 50, warmup: 5, lr: 0.02, schedule: linear, batch_tokens: 256}"
        overrides = [f"train={recipe}", f"train.precision={precision}", f"seed={seed}"]
        (job,), place = load_jobs(small, overrides), small.parent / f"{precision}{seed}"
        torch.manual_seed(seed)
        network = Network(Transformer(job.model, (12, 12), True, False), None, 0, 0)
        return Trainer(job, network, train, valid, Workspace.at(place), place).fit(lambda event: None).valid_nll

    with threads(1):
        full, half = ([loss(precision, seed) for seed in (1, 2, 3)] for precision in ("fp32", "bf16"))
    assert full != half and max(half) < math.log(9) / 3  # which a model that ignores the source cannot reach
    assert abs(mean(half) - mean(full)) < stdev(full)


class UsersOwn(Gated):
    """It draws from PyTorch's generator and keeps a value on itself, as much research code does."""

    def forward(self, text, mask, images):
        self.fused = super().forward(text, mask, images).states
        time.sleep(0.002)
        return Memory(nn.functional.dropout(self.fused, 0.3, self.training), mask)


def test_a_fusion_that_is_not_thread_safe_resumes_to_the_same_weights(small):
    def trainer(name):
        network = network_of(f"{__name__}:UsersOwn", dropout=0.2)
        torch.seed()
        return trainer_of(job_of(small, "gated", "train.max_updates=2"), network, small.parent / name, rows=20)

    with threads(2):
        stop_at(trainer("resumed"), 1)
        resumed, unbroken = trainer("resumed"), trainer("unbroken")
        assert [each.fit(lambda event: None).resumed_from for each in (resumed, unbroken)] == [1, 0]
    assert resumed.updates.most_lanes == 1
    assert torch.equal(resumed.step.weights, unbroken.step.weights)
