"""Linear layers, embeddings, attention and dropout, with faster routes that PyTorch has on a CPU but does not take."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from mmtlab.products import linear

MANY_ROWS = 32
# cuDNN's, which PyTorch prefers on an H200, is slower on sentences and first makes a plan for each shape.
SHORT_SENTENCE_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

_dropout_bits: ContextVar[np.random.BitGenerator | None] = ContextVar("dropout_bits", default=None)


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again at the next step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD
        mallopt(-2, 1 << 26)  # M_TOP_PAD
        mallopt(-3, 1 << 28)  # M_MMAP_THRESHOLD
        mallopt(-8, 1)  # M_ARENA_MAX: a thread's own arena cannot keep a block of over 64 MB


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class TiedEmbedding(nn.Embedding):
    """An embedding whose weight is also the output layer's.

    On a CPU its gradient is sparse. Autograd adds those rows to the output layer's dense gradient, where it would
    otherwise fill a table of the whole vocabulary for each lookup.
    """

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(input, self.weight, sparse=input.is_cpu)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    """Scaled dot-product attention on (batch, heads, positions, head width). `mask` is (batch, keys)."""
    if not (queries.is_cpu and (queries.requires_grad or queries.dtype == torch.bfloat16)):
        mask = None if mask is None else mask[:, None, None]
        with sdpa_kernel(SHORT_SENTENCE_KERNELS) if queries.is_cuda else nullcontext():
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


def attend_once(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """`attend` from one position, to keys and values whose positions come first in memory."""
    if not query.is_cpu or len(query) < MANY_ROWS:
        return attend(query, keys, values)
    # That kernel would make two tiny matrix products for each row and head.
    keys, values = keys.permute(2, 0, 1, 3), values.permute(2, 0, 1, 3)  # (positions, batch, heads, head width)
    weights = (keys * (query[:, :, 0] * query.shape[-1] ** -0.5)).sum(-1).softmax(0)
    return (values * weights[..., None]).sum(0)[:, :, None]


@contextmanager
def own_dropout(seed: int) -> Iterator[None]:
    """Draw this thread's dropout on CPU from `seed`, and not from PyTorch's generator, which all threads share."""
    token = _dropout_bits.set(np.random.SFC64(seed))
    try:
        yield
    finally:
        _dropout_bits.reset(token)


class _AddMasked(torch.autograd.Function):
    """onto + input * mask. The backward pass of `addcmul` would first multiply the whole mask by one."""

    @staticmethod
    def forward(ctx: Any, onto: Tensor, input: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(mask)
        return torch.addcmul(onto, input, mask)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (mask,) = ctx.saved_tensors
        return grad, grad * mask, None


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
        return input * mask if onto is None else _AddMasked.apply(onto, input, mask)
