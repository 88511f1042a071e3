"""One update: gradients of each micro-batch, one all-reduce, Adam. Nothing in it waits for the device."""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils._pytree import tree_leaves, tree_map_only

from mmtlab.job.settings import Loss, Train
from mmtlab.model.batch import Batch
from mmtlab.model.network import Network
from mmtlab.model.objective import TERMS, objective

ALIGN = 64  # values; kernels want aligned weights


class Step:
    """The trained weights are views of one vector, and their gradients of another that also carries the loss terms."""

    def __init__(self, network: Network, settings: Train, loss: Loss, capture: bool) -> None:
        self.network, self.settings, self.loss, self.capture = network, settings, loss, capture
        self.device = network.device
        self.bf16 = settings.precision == "bf16" if settings.precision else self.device.type == "cuda"
        self.spans: dict[str, tuple[int, torch.Size]] = {}
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        size = 0
        for name, weight in trained.items():
            self.spans[name] = size, weight.shape
            size += -(-weight.numel() // ALIGN) * ALIGN
        self.weights = torch.zeros(size, device=self.device)
        for name, view in self.named(self.weights).items():
            trained[name].data = view.copy_(trained[name].detach())
        self.shared = torch.zeros(size + len(TERMS), device=self.device)
        self.weights.grad, self.terms = self.shared[:size], self.shared[size:]
        for name, view in self.named(self.shared).items():
            trained[name].grad = view
        self.ema = self.weights.clone() if settings.ema else None
        self.optimizer = torch.optim.AdamW(
            [self.weights], betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        self.moments = {name: torch.zeros_like(self.weights) for name in ("exp_avg", "exp_avg_sq")}
        self.count = torch.zeros((), device=self.device)
        self.optimizer.state[self.weights] = {"step": self.count, **self.moments}
        self.active: list[str] = []  # the terms that this method has
        self.graphs: dict[tuple[torch.Size, torch.Size], tuple[torch.cuda.CUDAGraph, list[Any]]] = {}
        self.pool = torch.cuda.graph_pool_handle() if capture else None

    def named(self, vector: Tensor) -> dict[str, Tensor]:
        return {name: vector[start : start + shape.numel()].view(shape) for name, (start, shape) in self.spans.items()}

    @property
    def state(self) -> dict[str, Tensor]:
        """The vectors that a checkpoint holds."""
        return {"weights": self.weights, **self.moments, **({} if self.ema is None else {"ema": self.ema})}

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def accumulate(self, batch: Batch, scales: Tensor, seed: int) -> None:
        """Add a micro-batch's gradient. Its dropout follows from `seed`, whichever worker takes it and whenever."""
        key = batch.source.shape, batch.target.shape
        if self.capture and key not in self.graphs:
            self.graphs[key] = self._capture(batch, scales)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        if not self.capture:
            self._backward(batch, scales)
            return
        graph, inputs = self.graphs[key]
        for fixed, fresh in zip(inputs, tree_leaves((batch, scales)), strict=True):
            if fixed is not None:
                fixed.copy_(fresh)
        graph.replay()

    def update(self, number: int, rate: float) -> Tensor:
        """Apply the gradients of all workers as update `number`, from 1. Returns its loss terms, on the device."""
        if distributed.is_initialized():
            distributed.all_reduce(self.shared)
        if self.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.weights, self.settings.clip_norm)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        if self.ema is not None:  # the decay starts low, so that the random first weights are soon forgotten
            self.ema.lerp_(self.weights, 1 - min(self.settings.ema, (1 + number) / (10 + number)))
        terms = self.terms.clone()
        self.shared.zero_()
        return terms

    def _backward(self, batch: Batch, scales: Tensor) -> None:
        with self.autocast():
            terms = objective(self.network, batch, scales, self.loss, fixed_shapes=self.device.type != "cpu")
        terms["loss"].backward()
        self.active, zero = list(terms), torch.zeros_like(scales[0])
        self.terms += torch.stack([terms.get(name, zero).detach() for name in TERMS])

    def _capture(self, batch: Batch, scales: Tensor) -> tuple[torch.cuda.CUDAGraph, list[Any]]:
        """Record forward and backward for one shape. Graphs share their memory, since none leaves a result in it."""
        inputs = tree_map_only(Tensor, torch.clone, (batch, scales))
        so_far, stream, graph = self.shared.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(2):  # libraries choose kernels and allocate on first use, which cannot be recorded
                self._backward(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, pool=self.pool, stream=stream, capture_error_mode="thread_local"):
            self._backward(*inputs)
        self.shared.copy_(so_far)
        return graph, tree_leaves(inputs)
