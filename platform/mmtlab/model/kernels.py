"""Matrix products, attention and dropout, each with the faster route that PyTorch has on a CPU but does not take."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_dropout_bits: ContextVar[np.random.BitGenerator | None] = ContextVar("dropout_bits", default=None)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD
        mallopt(-2, 1 << 26)  # M_TOP_PAD
        mallopt(-3, 1 << 28)  # M_MMAP_THRESHOLD
        mallopt(-8, 1)  # M_ARENA_MAX: a thread's own arena cannot keep a block of over 64 MB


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


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    """Scaled dot-product attention on (batch, heads, positions, head width). `mask` is (batch, keys)."""
    if not (queries.is_cpu and (queries.requires_grad or queries.dtype == torch.bfloat16)):
        mask = None if mask is None else mask[:, None, None]
        return functional.scaled_dot_product_attention(queries, keys, values, mask, is_causal=causal)
    # On short sentences that kernel has a slow backward pass, and in bf16 it is nine times slower again.
    # The keys' axis comes first, because a softmax over a short last axis is slow too.
    _, heads, length, width = queries.shape
    bias = queries.new_full((length, length), -torch.inf).tril(-1) if causal else queries.new_zeros(())
    if mask is not None:
        bias = bias + mask.to(bias.dtype).log().repeat_interleave(heads, 0)[:, :, None]
    products = torch.bmm(keys.flatten(0, 1), queries.flatten(0, 1).mT)  # (batch * heads, keys, queries)
    weights = bias.add(products, alpha=width**-0.5).softmax(1)
    return torch.bmm(weights.mT, values.flatten(0, 1)).view(queries.shape)


@contextmanager
def own_dropout(seed: int) -> Iterator[None]:
    """Draw this thread's dropout on CPU from `seed`, and not from PyTorch's generator, which all threads share."""
    token = _dropout_bits.set(np.random.SFC64(seed))
    try:
        yield
    finally:
        _dropout_bits.reset(token)


class Dropout(nn.Dropout):
    """Dropout, and with `onto` the residual sum too. On a CPU each mask entry costs one random byte."""

    def forward(self, input: Tensor, onto: Tensor | None = None) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 1):
            return super().forward(input) if onto is None else onto + super().forward(input)
        kind = np.dtype(np.uint8 if 0.02 <= self.p <= 0.98 else np.uint32)  # a byte is too coarse for extreme rates
        levels = 256**kind.itemsize
        dropped = int(levels * self.p + 0.5)
        bits = _dropout_bits.get() or np.random.SFC64(int(torch.randint(1 << 62, ())))
        draws = bits.random_raw(math.ceil(input.numel() * kind.itemsize / 8)).view(kind)[: input.numel()]
        mask = torch.from_numpy((draws >= dropped).view(np.uint8)).view(input.shape).to(input.dtype)
        mask *= levels / (levels - dropped)
        return input * mask if onto is None else torch.addcmul(onto, input, mask)
