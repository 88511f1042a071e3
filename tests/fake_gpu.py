"""A GPU without values: PyTorch's fake CUDA tensors, and the rules by which its allocator reserves memory.

A freed block serves only the pool and the stream that it was made for. So each such pair reserves its own peak, and
`empty_cache` gives back what the ordinary pool does not use. Rounding and fragmentation are left out.
"""

import weakref
from collections import Counter
from contextlib import contextmanager
from unittest.mock import Mock, patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda:0")


class Allocator(TorchDispatchMode):
    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.place = (None, None)  # the current pool and stream
        self.live = Counter()
        self.reserved = Counter()
        self.peak = 0
        self.storages = weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
                self._allocate(tensor.untyped_storage())
        return result

    def _allocate(self, storage) -> None:
        if storage not in self.storages:
            self.storages.add(storage)
            self.live[self.place] += storage.nbytes()
            weakref.finalize(storage, self.live.subtract, {self.place: storage.nbytes()})
            self.reserved |= self.live
            self.peak = max(self.peak, self.reserved.total())

    def empty_cache(self) -> None:
        for pool, stream in self.reserved:
            if pool is None:
                self.reserved[pool, stream] = self.live[pool, stream]

    @contextmanager
    def using(self, stream, pool=None):
        before, self.place = self.place, (pool, stream)
        yield
        self.place = before


@torch.no_grad()
def backward(loss: torch.Tensor) -> None:
    """Autograd's engine needs a driver, so this calls its nodes, the newest first. It frees no saved tensor early."""
    waiting = {loss.grad_fn: {0: torch.ones_like(loss)}}
    while waiting:
        node = max(waiting, key=lambda node: node._sequence_nr())
        arrived = waiting.pop(node)
        inputs = [arrived.get(slot) for slot in range(len(node._input_metadata))]
        outputs = tree_leaves(getattr(node, "apply", node)(*inputs))
        for (earlier, slot), gradient in zip(node.next_functions, outputs, strict=False):
            if earlier and gradient is not None and earlier.next_functions:
                wanted = earlier._input_metadata[slot]
                gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                slots = waiting.setdefault(earlier, {})
                slots[slot] = slots[slot] + gradient if slot in slots else gradient


def grad(loss: torch.Tensor, weights: list[torch.Tensor], **_) -> list[torch.Tensor]:
    gradients = list(map(torch.empty_like, weights))
    backward(loss)
    return gradients


@contextmanager
def fake_gpu(capacity: int):
    allocator = Allocator(capacity)
    cuda = {
        "Stream": lambda: Mock(),
        "CUDAGraph": Mock,
        "current_stream": Mock(),
        "graph_pool_handle": object,
        "stream": allocator.using,
        "graph": lambda graph, pool=None, stream=None, **_: allocator.using(stream, pool or graph),
        "empty_cache": allocator.empty_cache,
        "mem_get_info": lambda device: (capacity - allocator.reserved.total(), capacity),
        "max_memory_reserved": lambda device: allocator.peak,
        "reset_peak_memory_stats": Mock(),
        "is_bf16_supported": lambda including_emulation=True: True,
    }
    with (
        patch.multiple(torch.cuda, **cuda),
        patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
        patch.object(torch.Tensor, "backward", backward),
        patch.object(torch.autograd, "grad", grad),
        FakeTensorMode(allow_non_fake_inputs=True),
        allocator,
    ):
        yield allocator
