"""One update: gradients of each micro-batch, one all-reduce, Adam. Nothing in it waits for the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from mmtlab.job.settings import Job, Loss, Train
from mmtlab.model.batch import Batch
from mmtlab.model.network import Network
from mmtlab.model.objective import TERMS, objective
from mmtlab.training.graphs import Graphs

ALIGN = 64  # values; kernels want aligned weights


class Piece(NamedTuple):
    """One forward and backward pass. Its dropout follows from `seed`, whoever takes it and whenever."""

    batch: Batch
    seed: int


class Update(NamedTuple):
    """This worker's part of one update."""

    pieces: list[Piece]
    scales: Tensor  # 1 / tokens and 1 / sentences of the whole update
    tokens: int


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16 itself. Emulated, as on a T4, it is slower than fp32."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


class Step:
    """The trained weights are views of one vector, and their gradients of another that also carries the loss terms."""

    def __init__(self, network: Network, settings: Train, loss: Loss, fixed_shapes: bool = False) -> None:
        self.network = network
        self.settings = settings
        self.loss = loss
        self.fixed_shapes = fixed_shapes
        self.device = network.device
        self.bf16 = settings.precision == "bf16" if settings.precision else has_bf16(self.device)
        self.spans: dict[str, tuple[int, torch.Size]] = {}
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        size = 0
        for name, weight in trained.items():
            self.spans[name] = size, weight.shape
            size += math.ceil(weight.numel() / ALIGN) * ALIGN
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
        self.graphs: Graphs | None = None

    @staticmethod
    def of(job: Job, network: Network) -> Step:
        return Step(network, job.train, job.loss, fixed_shapes=network.device.type == "cuda" and not job.pretrained)

    def named(self, vector: Tensor) -> dict[str, Tensor]:
        return {name: vector[start : start + shape.numel()].view(shape) for name, (start, shape) in self.spans.items()}

    @property
    def state(self) -> dict[str, Tensor]:
        """The vectors that a checkpoint holds."""
        return {"weights": self.weights, **self.moments, **({} if self.ema is None else {"ema": self.ema})}

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def prepare(self, samples: Sequence[Update]) -> None:
        """Bring a GPU's memory to its peak, and capture the graphs. `samples` has each shape, the largest first."""
        if self.device.type != "cuda":
            return
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self.device)
        batches = [sample.pieces[0].batch for sample in samples]
        if self.fixed_shapes and self.settings.cuda_graphs:
            self.graphs = Graphs(self._backward, batches, samples[0].scales)
        else:
            for batch in batches:
                self._backward(batch, samples[0].scales)
        self.shared.zero_()

    def accumulate(self, update: Update) -> None:
        """Add the gradients of this worker's pieces."""
        backward = self.graphs.replay if self.graphs else self._backward
        for batch, seed in update.pieces:
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            backward(batch, update.scales)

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
