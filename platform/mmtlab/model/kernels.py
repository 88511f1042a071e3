"""Matrix products and dropout, each with the faster route that PyTorch has on a CPU but does not take."""

import ctypes
import platform
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in ((trim_threshold, 1 << 30), (top_pad, 1 << 26), (mmap_threshold, 1 << 28)):
            ctypes.CDLL(None).mallopt(option, size)


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    """MKL leaves AVX-512 unused on AMD processors. oneDNN uses it, but first compiles a kernel for each shape."""
    plain = x.is_cpu and x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return ONEDNN and plain and x.numel() * len(weight) >= 1 << 23


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, outside autograd."""
    if _suits_onednn(x, weight):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


def outer_sum(a: Tensor, b: Tensor) -> Tensor:
    """a.T @ b: a linear layer's weight gradient."""
    if _suits_onednn(a, b.T) and max(a.shape[1], b.shape[1]) <= 4096 and torch.get_num_threads() > 1:
        # As a 1 x 1 convolution's gradient it needs no transposed copy. On one thread that would go to MKL.
        a4, b4 = (matrix.contiguous()[None, None].permute(0, 3, 1, 2) for matrix in (a, b))
        weight = a.new_empty(a.shape[1], b.shape[1], 1, 1)
        geometry = None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1
        return torch.ops.aten.convolution_backward(a4, b4, weight, *geometry, [False, True, False])[1].flatten(1)
    # oneDNN copies its first operand, so the narrower one goes first.
    return product(a.T, b.T) if a.shape[1] <= b.shape[1] else product(b.T, a.T).T


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        return (
            product(grad, weight.T) if needed[0] else None,
            outer_sum(grad, x) if needed[1] else None,
            grad.sum(0) if needed[2] else None,
        )


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if _suits_onednn(input, self.weight):
            return _OneDnnLinear.apply(input.flatten(0, -2), self.weight, self.bias).view(*input.shape[:-1], -1)
        return super().forward(input)


class Dropout(nn.Dropout):
    """Dropout, and with `onto` the residual sum too. On a CPU each mask entry costs one random byte."""

    def forward(self, input: Tensor, onto: Tensor | None = None) -> Tensor:
        if not (self.training and input.is_cpu and 0.02 <= self.p <= 0.98):
            return super().forward(input) if onto is None else onto + super().forward(input)
        dropped = round(256 * self.p)
        bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(input.numel() // 8 + 1)
        keep = (bits.view(np.uint8)[: input.numel()] >= dropped).view(np.uint8)
        mask = torch.from_numpy(keep).view(input.shape).to(input.dtype).mul_(256 / (256 - dropped))
        return input * mask if onto is None else torch.addcmul(onto, input, mask)
