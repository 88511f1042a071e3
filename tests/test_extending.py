"""A researcher's own method: the manual's examples, and what the interface promises."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import mmtlab
from helpers import ROOT, examples_of, history_of, network_of, rows_of, run_inline, weights_of, with_clip
from mmtlab import InputError
from mmtlab.job.settings import Loss
from mmtlab.model.batch import Shape
from mmtlab.model.extend import Fusion, Passes
from mmtlab.model.fusions import fusion_class
from mmtlab.model.objective import objective
from mmtlab.sweeps.plan import SweepPlan
from mmtlab.workspace import Workspace

EXAMPLES = ROOT / "docs/examples"


class ThreeShapes(Fusion):
    loss_weights = {"each_row": 1, "each_token": 1, "single": 1}

    def losses(self, passes):
        mask = passes.batch.target_mask
        return {
            "each_row": mask.sum(1).float(),
            "each_token": torch.where(mask, 2.0, torch.nan),
            "single": torch.tensor(3.0),
        }


class Undeclared(Fusion):
    def losses(self, passes):
        return {"mine": torch.zeros(())}


class Clashing(Fusion):
    loss_weights = {"kl": 1}


@pytest.fixture
def aligned(small, toy):
    shutil.copy(EXAMPLES / "aligned.py", small.parent)
    return ["method=gated", f"fusion.module={small.parent}/aligned.py:Aligned", *with_clip(toy)]


def test_the_examples_are_short():
    assert max(len(file.read_text().splitlines()) for file in EXAMPLES.glob("*.py")) < 50


def test_own_losses_are_weighted_logged_and_plotted(small, aligned):
    result = run_inline(small, *aligned, "loss.align=2", "controls=text_only")
    run, control = result["runs"]
    last = history_of(run)[-1]
    assert last["loss"] == pytest.approx(last["ce"] + 2 * last["align"] + 0.01 * last["small_states"], rel=1e-5)
    rows = rows_of(run)
    assert (
        mmtlab.load(run["model"], trust_code=True).translate(rows["sources"], rows["real_images"]) == rows["hypotheses"]
    )

    assert history_of(control)[-1].keys() & {"align", "small_states"} == {"small_states"}
    assert weights_of(control)["fusion.up.weight"].abs().sum() > 0 and not control["probes"]["mine"]
    assert mmtlab.load(control["model"], trust_code=True).translate(rows["sources"]) == rows_of(control)["hypotheses"]
    assert "small_states" in Path(result["report"]).read_text()


def test_an_own_loss_can_be_swept_and_a_misspelt_one_is_refused(small, aligned):
    (small.parent / "space.yaml").write_text("loss.align: {low: 0.1, high: 2}")
    plan = SweepPlan(small, small.parent / "space.yaml", aligned, Workspace.at(small.parent))
    assert {run.job.loss.weight("align") for run in plan.corners()} == {0.1, 2}
    with pytest.raises(InputError, match="Unknown key 'loss.aling'.*align"):
        run_inline(small, *aligned, "loss.aling=1")
    with pytest.raises(InputError, match="loss.align"):
        run_inline(small, *aligned, "loss.align=-1")


@pytest.mark.parametrize("shape", [None, Shape(10, 12, 11)])
def test_a_losss_shape_says_what_it_is_the_mean_of(shape):
    examples = examples_of()
    tokens = int(examples.target.lengths.sum())
    loss = Loss(each_row=0.5, each_token=0, single=2)
    batch = examples.batch(np.arange(7), shape)
    terms = objective(
        network_of(f"{__name__}:ThreeShapes"), batch, torch.tensor([1 / tokens, 1 / 7]), loss, bool(shape)
    )
    assert [float(terms[name]) for name in ThreeShapes.loss_weights] == pytest.approx([tokens / 7, 2, 3])
    assert float(terms["loss"].detach() - terms["ce"]) == pytest.approx(0.5 * tokens / 7 + 6)


def test_mistakes_with_losses_are_named():
    with pytest.raises(InputError, match="returns the loss 'mine'.*loss_weights"):
        objective(network_of(f"{__name__}:Undeclared"), examples_of().batch(np.arange(2)), torch.ones(2), Loss(), False)
    with pytest.raises(InputError, match="cannot call a loss 'kl'"):
        fusion_class(f"{__name__}:Clashing")


def test_divergence_is_the_plain_kl_with_its_gradient():
    backbone = network_of(None).backbone
    teacher, student = torch.randn(20, 30, 16), torch.randn(20, 30, 16, requires_grad=True)
    log_p, log_q = ((states @ backbone.output_weight.T).log_softmax(-1) for states in (teacher, student))
    plain = (log_p.exp() * (log_p - log_q)).sum(-1)
    ours = Passes(None, None, [], Loss(), backbone, None, None).divergence(teacher, student)
    direction = torch.randn_like(plain)
    results = [(each, *torch.autograd.grad(each, student, direction)) for each in (ours, plain)]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
