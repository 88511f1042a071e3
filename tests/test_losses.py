"""Each loss against a slow transcription of its equation, and each fast kernel against the plain one."""

import math

import numpy as np
import ot
import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy, linear, scaled_dot_product_attention
from torch.testing import assert_close

from helpers import examples_of, network_of
from mmtlab.job.settings import Gate, Loss
from mmtlab.model.batch import Shape
from mmtlab.model.image_losses import contrastive_loss, transport_loss
from mmtlab.model.kernels import Dropout, Linear, TiedEmbedding, attend, own_dropout
from mmtlab.model.layers import Attention, OneHeadAttention
from mmtlab.model.objective import objective
from mmtlab.model.token_loss import Objective, token_loss
from mmtlab.products import onednn_works
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.pictures import Images


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["plain", "oneDNN"])
def products(request, monkeypatch):
    """Both routes, whichever this processor would take."""
    if request.param == "oneDNN" and not onednn_works():
        pytest.skip("this PyTorch has no oneDNN product")
    monkeypatch.setattr("mmtlab.products.ONEDNN", request.param == "oneDNN")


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
def test_token_loss_and_its_gradients(passes, symmetric, products):
    states = [torch.randn(700, 32, requires_grad=True) for _ in range(passes)]
    weight, targets, scale = (
        torch.randn(1100, 32).mul(0.3).requires_grad_(),
        torch.randint(1100, (700,)),
        torch.rand(700) / 300,
    )
    logits = [state @ weight.T for state in states]
    each = sum(cross_entropy(z, targets, label_smoothing=0.1, reduction="none") for z in logits) / passes
    if passes == 2:
        each = each + 0.7 * ((kl(*logits) + kl(*logits[::-1])) / 2 if symmetric else kl(*logits))
    fast, sums = token_loss(states, weight, targets, scale, Objective(0.1, 0.7, symmetric))
    assert_close(fast, each @ scale)
    assert_close(sums[0], cross_entropy(logits[0], targets, reduction="none") @ scale)
    gradients = torch.autograd.grad(3 * each @ scale, [*states, weight])
    assert_close(torch.autograd.grad(3 * fast, [*states, weight]), gradients, atol=1e-6, rtol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        low, _ = token_loss(states, weight, targets, scale, Objective(0.1, 0.7, symmetric))
    assert_close(low, fast, rtol=0.001, atol=0)
    for rough, exact in zip(torch.autograd.grad(3 * low, [*states, weight]), gradients, strict=True):
        assert (rough - exact).norm() < 0.02 * exact.norm()


def test_token_loss_takes_huge_logits():
    states, weight, targets = 30 * torch.randn(50, 32), torch.randn(100, 32), torch.randint(100, (50,))
    fast, _ = token_loss([states], weight, targets, torch.ones(50) / 50, Objective(0.1))
    assert_close(fast, cross_entropy(states @ weight.T, targets, label_smoothing=0.1))


def test_transport_follows_equations_4_and_5():
    real, drawn = torch.randn(3, 5, 8) * torch.rand(3, 5, 1), torch.randn(3, 6, 8)
    for a, s, value in zip(real, drawn, transport_loss(real, drawn, "sinkhorn", 0.2), strict=True):
        cost = np.array([[1 - float(cos(u, v)) for v in s] for u in a])
        mu, nu = (np.array([float(v.norm()) for v in side]) for side in (a, s))
        plan = ot.sinkhorn(mu / mu.sum(), nu / nu.sum(), cost, 0.2)
        assert float(value) == pytest.approx((plan * cost).sum(), abs=1e-4)


def test_transport_between_pooled_images_is_their_cosine_distance():
    real, drawn = torch.randn(3, 1, 8), torch.randn(3, 1, 8)
    doubled = transport_loss(real.repeat(1, 2, 1), drawn.repeat(1, 2, 1), "sinkhorn", 0.2)
    assert_close(transport_loss(real, drawn, "sinkhorn", 0.2), doubled)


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
    fast = contrastive_loss(
        image, text, (same[:, None] != same) & (torch.arange(6) < 5) & (torch.arange(6) < 5)[:, None], 0.5
    )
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
    token, transport, images, texts, means = 0, 0, [], [], []
    for row in range(7):
        one = examples.batch(np.array([row]))
        (mmt, memory), (nmt, _) = (network(one._replace(images=i)) for i in (one.images, None))
        logits = [states[0] @ network.backbone.output_weight.T for states in (mmt, nmt)]
        token += sum(cross_entropy(z, one.target[0], label_smoothing=0.1, reduction="sum") for z in logits) / 2
        token += 0.3 * kl(*logits).sum()
        transport += transport_loss(*memory.pair, "sinkhorn", 0.5)[0]
        means.append([side[0].mean(0) for side in memory.pair])
        images.append(memory.summary[0])
        texts.append(nmt[0].mean(0))
    same = examples.pictures.identity
    for row, (real, _) in enumerate(means):
        unrelated = torch.stack(
            [cos(real, drawn) for other, (_, drawn) in enumerate(means) if same[other] != same[row]]
        )
        transport += 0.7 * (unrelated + unrelated**2).mean()
    tokens = int(examples.target.lengths.sum())
    slow = token / tokens + 0.2 * transport / 7 + 0.4 * slow_itc(images, texts, examples.pictures.identity, 0.07)
    loss = Loss(second_pass="text", kl=0.3, ot=0.2, itc=0.4, ot_entropy=0.5, ot_spread=0.7)
    fast = objective(
        network, examples.batch(np.arange(7), shape), torch.tensor([1 / tokens, 1 / 7]), loss, bool(shape)
    )["loss"]
    assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    weights = list(network.parameters())
    assert_close(torch.autograd.grad(fast, weights), torch.autograd.grad(slow, weights), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("form", "gate_width"), [("released", 1), ("gated_text", 16), ("gated_image", 16)])
def test_easy2hard_follows_equations_10_to_12(form, gate_width):
    fusion, text, regions = network_of("easy2hard", form=form).fusion, torch.randn(2, 3, 16), torch.randn(2, 4, 12)
    aligned = fusion.attention(text, fusion.project(regions))
    gate = torch.sigmoid(torch.cat([text, aligned], -1) @ fusion.gate.weight.T + fusion.gate.bias)
    assert gate.shape == (2, 3, gate_width)
    joined = torch.cat([text, gate * (aligned if form == "gated_image" else text)], 1)
    assert_close(fusion(text, torch.ones(2, 3).bool(), Images(regions)).states, joined)


@pytest.mark.parametrize("sizes", [(128, 256), (256, 128)])
def test_fast_linear_equals_the_plain_one(sizes, products):
    layer, x = Linear(*sizes), torch.randn(20, 30, sizes[0], requires_grad=True)
    outputs = layer(x), linear(x, layer.weight, layer.bias)
    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert_close(*(torch.autograd.grad(y.square().mean(), [x, *layer.parameters()]) for y in outputs))


@pytest.mark.parametrize("changed", [None, lambda x, weight: x, lambda x, weight, bias, *_: x @ weight.T])
def test_onednn_is_left_alone_if_its_private_call_changes(monkeypatch, changed):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed, raising=False)
    assert not onednn_works()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.06)])
@pytest.mark.parametrize("kind", ["all", "masked", "causal"])
def test_attention_as_two_products_equals_pytorchs(kind, dtype, tolerance):
    keys = 5 if kind == "causal" else 7
    inputs = [torch.randn(3, 2, length, 8, requires_grad=True) for length in (5, keys, keys)]
    mask = torch.arange(keys) < torch.tensor([[1], [4], [7]]) if kind == "masked" else None
    ours = attend(*(x.to(dtype) for x in inputs), mask, kind == "causal").float()
    plain = scaled_dot_product_attention(*inputs, mask if mask is None else mask[:, None, None], 0, kind == "causal")
    direction = torch.randn_like(plain)
    results = [(y, *torch.autograd.grad(y, inputs, direction)) for y in (ours, plain)]
    assert_close(*results, atol=tolerance, rtol=0)


def test_attention_equals_pytorchs_module():
    ours, plain, x = Attention(16, 2), torch.nn.MultiheadAttention(16, 2, batch_first=True), torch.randn(3, 5, 16)
    torch.nn.init.normal_(plain.in_proj_bias)
    projections = zip(
        (ours.query, ours.key, ours.value), plain.in_proj_weight.chunk(3), plain.in_proj_bias.chunk(3), strict=True
    )
    for projection, weight, bias in projections:
        projection.load_state_dict({"weight": weight, "bias": bias})
    ours.output.load_state_dict(plain.out_proj.state_dict())
    for context in (x, torch.randn(3, 7, 16)):
        assert_close(ours(x, context), plain(x, context, context)[0])


def test_one_head_attention_equals_the_general_one():
    general, short = Attention(16, 1), OneHeadAttention(16)
    for weight in general.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    short.load_state_dict(general.state_dict())
    x, context = torch.randn(3, 5, 16), torch.randn(3, 40, 16)
    assert_close(short(x, context), general(x, context))


def test_tied_embedding_has_the_plain_ones_dense_gradient_every_time():
    ours, plain = TiedEmbedding(50, 64), torch.nn.Embedding(50, 64)
    plain.load_state_dict(ours.state_dict())
    source, target = torch.randint(50, (2, 40, 30))  # each token comes many times

    def gradient(embedding):
        logits = linear(embedding(source) * embedding(target), embedding.weight)
        return torch.autograd.grad(logits.square().mean(), embedding.weight)[0]

    assert_close(gradient(ours), gradient(plain))
    assert torch.equal(gradient(ours), gradient(ours))


def test_dropout_onto_a_residual_has_the_gradients_of_their_sum():
    inputs = branch, residual = [torch.randn(6, 5, 8, requires_grad=True) for _ in range(2)]
    with own_dropout(1):
        ours = Dropout(0.3)(branch, onto=residual)
    with own_dropout(1):
        plain = residual + Dropout(0.3)(branch)
    direction = torch.randn_like(plain)
    assert_close(*[(y, *torch.autograd.grad(y, inputs, direction)) for y in (ours, plain)])


@pytest.mark.parametrize(("rate", "tolerance"), [(0.3, 0.003), (0.005, 0.0004)])
def test_dropout_has_the_right_rate_and_mean(rate, tolerance):
    dropped = Dropout(rate)(torch.ones(400_000))
    assert float((dropped == 0).float().mean()) == pytest.approx(rate, abs=tolerance)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.005)
    assert not torch.equal(dropped, Dropout(rate)(torch.ones(400_000)))
