"""Each loss against a slow transcription of its equation, and each fast kernel against the plain one."""

import math

import numpy as np
import ot
import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy, linear
from torch.testing import assert_close

from helpers import examples_of, network_of
from mmtlab.job.settings import Gate, Loss
from mmtlab.model.batch import Shape
from mmtlab.model.image_losses import contrastive_loss, transport_loss
from mmtlab.model.kernels import Dropout, Linear
from mmtlab.model.objective import objective
from mmtlab.model.token_loss import Objective, token_loss
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.pictures import Images


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def kl(p, q):
    return (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1)


def cos(a, b):
    return cosine_similarity(a, b, dim=0)


def slow_itc(image, text, same, temperature):
    def direction(a, b, i):
        rivals = [j for j in range(len(a)) if j == i or same[j] != same[i]]
        return torch.log(
            (cos(a[i], b[i]) / temperature).exp() / sum((cos(a[i], b[j]) / temperature).exp() for j in rivals)
        )

    return -sum(direction(image, text, i) + direction(text, image, i) for i in range(len(image))) / len(image)


@pytest.mark.parametrize(("passes", "symmetric"), [(1, False), (2, False), (2, True)])
def test_token_loss_and_its_gradients(passes, symmetric):
    states = [torch.randn(600, 32, requires_grad=True) for _ in range(passes)]
    weight, targets, scale = (
        torch.randn(1100, 32).mul(0.3).requires_grad_(),
        torch.randint(1100, (600,)),
        torch.rand(600) / 300,
    )
    logits = [state @ weight.T for state in states]
    each = sum(cross_entropy(z, targets, label_smoothing=0.1, reduction="none") for z in logits) / passes
    if passes == 2:
        each = each + 0.7 * ((kl(*logits) + kl(*logits[::-1])) / 2 if symmetric else kl(*logits))
    fast, sums = token_loss(states, weight, targets, scale, Objective(0.1, 0.7, symmetric))
    assert_close(fast, each @ scale)
    assert_close(sums[0], cross_entropy(logits[0], targets, reduction="none") @ scale)
    assert_close(
        torch.autograd.grad(3 * fast, [*states, weight]),
        torch.autograd.grad(3 * each @ scale, [*states, weight]),
        atol=1e-6,
        rtol=1e-4,
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(
            token_loss(states, weight, targets, scale, Objective(0.1, 0.7, symmetric))[0], fast, rtol=0.01, atol=0
        )


@pytest.mark.parametrize("capturable", [False, True])
def test_transport_follows_equations_4_and_5(capturable):
    real, drawn = torch.randn(3, 5, 8) * torch.rand(3, 5, 1), torch.randn(3, 6, 8)
    for a, s, value in zip(real, drawn, transport_loss(real, drawn, "sinkhorn", 0.2, capturable), strict=True):
        cost = np.array([[1 - float(cos(u, v)) for v in s] for u in a])
        mu, nu = (np.array([float(v.norm()) for v in side]) for side in (a, s))
        plan = ot.sinkhorn(mu / mu.sum(), nu / nu.sum(), cost, 0.2)
        assert float(value) == pytest.approx((plan * cost).sum(), abs=1e-4)


def test_relaxed_transport_moves_each_patch_to_its_nearest():
    real, drawn = torch.randn(5, 8), torch.randn(6, 8)
    slow = sum(a.norm() * min(1 - cos(a, s) for s in drawn) for a in real) / real.norm(dim=1).sum()
    assert_close(transport_loss(real[None], drawn[None], "relaxed", 0.1)[0], slow)


@pytest.mark.parametrize("solver", ["sinkhorn", "relaxed"])
def test_transport_alone_trains_the_projection(solver):
    network, batch = network_of("imco"), examples_of().batch(np.arange(7))

    def transport():
        return objective(network, batch, torch.ones(2), Loss(ot=1, ot_solver=solver), False)["ot"]

    before, weight = transport(), network.fusion.project.linear.weight
    (gradient,) = torch.autograd.grad(before, weight)
    assert gradient.norm() > 1e-3
    weight.data -= 0.01 * gradient
    assert transport() < before


def test_itc_follows_equation_10():
    image, text, same = torch.randn(6, 8), torch.randn(6, 8), torch.tensor([0, 1, 1, 2, 3, 4])
    fast = contrastive_loss(image, text, same, torch.arange(6) < 5, 0.5)
    assert_close(fast[:5].mean(), slow_itc(image[:5], text[:5], same, 0.5))


def test_gate_follows_equations_6_to_8():
    real, drawn, text = torch.randn(5, 8), torch.randn(5, 8), torch.randn(8)
    a, s = (float(sum(cos(patch, text) for patch in image) / 5) for image in (real, drawn))
    unit = [torch.nn.functional.normalize(x, dim=-1) for x in (real, drawn, text[None])]
    alpha = GateVectors(unit[0].mean(0)[None], unit[1].mean(0)[None], unit[2]).alpha(Gate(gamma=3, epsilon=0.1))
    assert float(alpha) == pytest.approx(1 / (1 + math.exp(-3 * (s - a - 0.1))))
    assert_close(Images(real, drawn, alpha).mixed, alpha * drawn + (1 - alpha) * real)


@pytest.mark.parametrize("shape", [None, Shape(10, 12, 11)])
def test_imco_total_follows_equation_11_with_any_padding(shape):
    network, examples = network_of("imco"), examples_of()
    token, transport, images, texts = 0, 0, [], []
    for row in range(7):
        one = examples.batch(np.array([row]))
        (mmt, memory), (nmt, _) = (network(one.source, one.source_mask, one.target, i) for i in (one.images, None))
        logits = [states[0] @ network.backbone.output_weight.T for states in (mmt, nmt)]
        token += sum(cross_entropy(z, one.target[0], label_smoothing=0.1, reduction="sum") for z in logits) / 2
        token += 0.3 * kl(*logits).sum()
        transport += transport_loss(*memory.pair, "sinkhorn", 0.5)[0]
        images.append(memory.summary[0])
        texts.append(nmt[0].mean(0))
    tokens = int(examples.target.lengths.sum())
    slow = token / tokens + 0.2 * transport / 7 + 0.4 * slow_itc(images, texts, examples.pictures.identity, 0.07)
    loss = Loss(second_pass="text", kl=0.3, ot=0.2, itc=0.4, ot_entropy=0.5)
    fast = objective(
        network, examples.batch(np.arange(7), shape), torch.tensor([1 / tokens, 1 / 7]), loss, bool(shape)
    )["loss"]
    assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    weights = list(network.parameters())
    assert_close(torch.autograd.grad(fast, weights), torch.autograd.grad(slow, weights), atol=1e-4, rtol=1e-3)


def test_easy2hard_joins_the_gated_text():
    fusion, text, regions = network_of("easy2hard").fusion, torch.randn(2, 3, 16), torch.randn(2, 4, 12)
    aligned = fusion.attention(text, fusion.project(regions))
    gate = torch.sigmoid(torch.cat([text, aligned], -1) @ fusion.gate.weight.T + fusion.gate.bias)
    assert gate.shape == (2, 3, 1)
    assert_close(fusion(text, torch.ones(2, 3).bool(), Images(regions)).states, torch.cat([text, gate * text], 1))


@pytest.mark.parametrize("sizes", [(128, 256), (256, 128)])
def test_fast_linear_equals_the_plain_one(sizes):
    layer, x = Linear(*sizes), torch.randn(20, 30, sizes[0], requires_grad=True)
    outputs = layer(x), linear(x, layer.weight, layer.bias)
    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert_close(*(torch.autograd.grad(y.square().mean(), [x, *layer.parameters()]) for y in outputs))


def test_byte_dropout_has_the_right_rate_and_mean():
    dropped = Dropout(0.3)(torch.ones(400_000))
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.004)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.005)
    assert not torch.equal(dropped, Dropout(0.3)(torch.ones(400_000)))
