"""Forward and backward as one CUDA graph for each shape of micro-batch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmtlab.model.batch import Batch

WARM_UPS = 2  # libraries choose kernels and allocate on first use, which cannot be recorded


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch  # the tensors that the graph reads


class Graphs:
    """No graph leaves a result in its own memory, so all share one pool.

    The allocator reuses a block only on the stream that it was made for, so all are captured on one stream.
    """

    def __init__(self, backward: Callable[[Batch, Tensor], None], batches: Sequence[Batch], scales: Tensor) -> None:
        """`batches` has one of each shape. With the largest first, the others fit into the blocks that it leaves."""
        self.scales = scales.clone()
        self.recordings: dict[tuple[torch.Size, ...], Recording] = {}
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for batch in [*batches] * WARM_UPS:
                backward(batch, self.scales)
        torch.cuda.current_stream().wait_stream(stream)
        torch.cuda.empty_cache()  # the pool cannot use the warm-up's blocks
        pool = torch.cuda.graph_pool_handle()
        for batch in batches:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
                backward(batch, self.scales)
            self.recordings[_shapes(batch)] = Recording(graph, batch)

    def replay(self, batch: Batch, scales: Tensor) -> None:
        recording = self.recordings[_shapes(batch)]
        for recorded, fresh in zip(recording.batch.tensors(), batch.tensors(), strict=True):
            recorded.copy_(fresh)
        self.scales.copy_(scales)
        recording.graph.replay()


def _shapes(batch: Batch) -> tuple[torch.Size, ...]:
    return tuple(tensor.shape for tensor in batch.tensors())
