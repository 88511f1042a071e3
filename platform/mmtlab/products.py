"""Matrix products by oneDNN, which PyTorch has but does not use for fp32."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def activation_dtype(weight: Tensor) -> torch.dtype:
    """What products with this weight give: autocast's type where that is on."""
    kind = weight.device.type
    return torch.get_autocast_dtype(kind) if kind != "meta" and torch.is_autocast_enabled(kind) else weight.dtype


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def onednn_works() -> bool:
    """PyTorch's call of oneDNN is private, so it is used only while it exists and gives the right answer."""
    x, weight, bias = torch.arange(6.0).view(2, 3), torch.arange(12.0).view(3, 4).T, torch.arange(4.0)
    try:
        return torch.equal(_onednn_product(x, weight, bias), functional.linear(x, weight, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


# MKL leaves AVX-512 unused on AMD processors. With AVX2 alone it is the faster of the two.
ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and onednn_works()


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    """oneDNN first compiles a kernel for each shape, which small products do not repay."""
    if not ONEDNN:
        return False
    plain = x.is_cpu and x.dtype == activation_dtype(weight) == torch.float32
    return plain and x.numel() * len(weight) >= 1 << 23


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, outside autograd."""
    return _onednn_product(x, weight, bias) if _suits_onednn(x, weight) else functional.linear(x, weight, bias)


def add_product(total: Tensor, x: Tensor, weight: Tensor) -> None:
    """total += x @ weight.T, outside autograd. The total may be of a wider type."""
    if total.dtype == x.dtype and not _suits_onednn(x, weight):
        total.addmm_(x, weight.T)
    else:
        total += product(x, weight)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        d_weight = None
        if needs_weight:  # oneDNN copies its first operand, so the narrower one goes first
            d_weight = product(grad.T, x.T) if grad.shape[1] <= x.shape[1] else product(x.T, grad.T).T
        return product(grad, weight.T) if needs_x else None, d_weight, grad.sum(0) if needs_bias else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _suits_onednn(x, weight):
        return _OneDnnLinear.apply(x.flatten(0, -2), weight, bias).view(*x.shape[:-1], -1)
    return functional.linear(x, weight, bias)
