"""One update: gradients of each micro-batch, one all-reduce, the optimiser. Nothing in it waits for a GPU."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from mmtlab.job.settings import Job, Loss, Train
from mmtlab.lanes import Lanes
from mmtlab.model.batch import Batch
from mmtlab.model.compiling import compiling
from mmtlab.model.network import Network
from mmtlab.model.objective import Terms, objective, term_names
from mmtlab.precision import has_bf16
from mmtlab.training.gradients import LaneGradients, Piece
from mmtlab.training.graphs import Graphs
from mmtlab.training.muon import Muon

ALIGN = 64  # values; kernels want aligned weights


class Update(NamedTuple):
    """This worker's part of one update."""

    micro_batches: Iterable[Iterable[Piece]]
    scales: Tensor  # 1 / tokens and 1 / sentences of the whole update
    tokens: int


class Step:
    """The trained weights are views of one vector, and their gradients of another that also carries the loss terms."""

    def __init__(self, network: Network, settings: Train, loss: Loss, fixed_shapes: bool = False) -> None:
        self.network = network
        self.settings = settings
        self.loss = loss
        self.fixed_shapes = fixed_shapes
        self.device = network.device
        self.bf16 = settings.precision == "bf16" if settings.precision else has_bf16(self.device)
        self.on_lanes = self.device.type == "cpu" and network.thread_safe
        self.spans: dict[str, tuple[int, torch.Size]] = {}
        trained = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        size = 0
        for name, weight in trained.items():
            self.spans[name] = size, weight.shape
            size += math.ceil(weight.numel() / ALIGN) * ALIGN
        self.weights = torch.zeros(size, device=self.device)
        for name, view in self.named(self.weights).items():
            trained[name].data = view.copy_(trained[name].detach())
        self.term_names = term_names(network)
        self.shared = torch.zeros(size + len(self.term_names), device=self.device)
        self.weights.grad = self.shared[:size]
        self.terms = self.shared[size:]
        for name, view in self.named(self.shared).items():
            trained[name].grad = view
        self.trained = list(trained.values())
        self.gradients = list(self.named(self.shared).values())
        self.ema = self.weights.clone() if settings.ema else None
        self.optimizer = torch.optim.AdamW(
            [self.weights], betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        self.moments = {name: torch.zeros_like(self.weights) for name in ("exp_avg", "exp_avg_sq")}
        self.count = torch.zeros((), device=self.device)
        self.optimizer.state[self.weights] = {"step": self.count, **self.moments}
        momenta = self.named(self.moments["exp_avg"])
        self.muon = Muon(network, self.optimizer, momenta) if settings.optimizer == "muon" else None
        self.active: set[str] = set()  # the terms that this method has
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
        batches = [piece.batch for sample in samples for piece in chain(*sample.micro_batches)]
        if self.fixed_shapes and self.settings.cuda_graphs:
            with compiling(self.settings.compile):
                self.graphs = Graphs(self._backward, batches, samples[0].scales)
        else:
            for batch in batches:
                self._backward(batch, samples[0].scales)
        self.shared.zero_()

    def accumulate(self, update: Update, lanes: Lanes = map) -> None:
        """Add the gradients of this worker's micro-batches. They are summed in their order, whatever the timing."""
        if self.on_lanes:
            gradients = LaneGradients(self.network, self.trained, self.loss, self.autocast, update.scales)
            for share in gradients.shares(update.micro_batches, lanes):
                self._add_terms(share.terms)
                self._add_gradients(share.gradients)
            return
        backward = self.graphs.replay if self.graphs else self._backward
        for batch, seed in chain(*update.micro_batches):
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            backward(batch, update.scales)

    def update(self, number: int, rate: float, lanes: Lanes = map) -> Tensor:
        """Apply the gradients of all workers as update `number`, from 1. Returns its loss terms, on the device."""
        if distributed.is_initialized():
            distributed.all_reduce(self.shared)
        if self.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.weights, self.settings.clip_norm)
        self.optimizer.param_groups[0]["lr"] = rate
        if self.muon:
            self.muon.step(lanes)
        else:
            self.optimizer.step()
        if self.ema is not None:  # the decay starts low, so that the random first weights are soon forgotten
            self.ema.lerp_(self.weights, 1 - min(self.settings.ema, (1 + number) / (10 + number)))
        terms = self.terms.clone()
        self.shared.zero_()
        return terms

    def _backward(self, batch: Batch, scales: Tensor) -> None:
        with self.autocast():
            terms = objective(self.network, batch, scales, self.loss, fixed_shapes=self.device.type != "cpu")
        if self.fixed_shapes:  # `backward` would add each weight's gradient with a kernel of its own
            self._add_gradients(torch.autograd.grad(terms["loss"], self.trained, allow_unused=True))
        elif terms["loss"].requires_grad:  # a frozen translator learns nothing from rows without an image
            terms["loss"].backward()
        self._add_terms(terms)

    def _add_terms(self, terms: Terms) -> None:
        self.active.update(terms)
        zero = torch.zeros_like(self.terms[0])
        self.terms += torch.stack([terms.get(name, zero).detach() for name in self.term_names])

    def _add_gradients(self, gradients: Sequence[Tensor | None]) -> None:
        pairs = [pair for pair in zip(self.gradients, gradients, strict=True) if pair[1] is not None]
        if pairs:
            totals, parts = zip(*pairs, strict=True)
            torch._foreach_add_(totals, [part.contiguous() for part in parts])
