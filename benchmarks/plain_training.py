"""An eager training loop with a DataLoader, whole logits and PyTorch's default AdamW: fp32 on CPU, bf16 on a GPU."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, linear, normalize, pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from features import random_features
from mmtlab.job.settings import Job, Loss
from plain_models import Fused, PlainNetwork

PADDING = -100  # cross_entropy passes over it


class Order(BaseModel):
    """What to train on."""

    job: Job
    vocabulary_sizes: tuple[int, int]
    sources: list[list[int]]
    targets: list[list[int]]
    updates: list[list[list[int]]]  # update -> micro-batch -> row


class Outcome(NamedTuple):
    tokens: int
    seconds: float
    parameters: int


class MicroBatches(Dataset):
    """Each is source ids, target ids, and the features of one or two images, which lie in memory."""

    def __init__(self, order: Order) -> None:
        self.rows = [rows for update in order.updates for rows in update]
        self.sides = [[torch.tensor(ids) for ids in side] for side in (order.sources, order.targets)]
        images = 2 if order.job.uses_drawn else 1
        self.features = [random_features(order.job.vision, len(order.sources), seed) for seed in range(images)]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> list[Tensor]:
        rows = self.rows[index]
        text = [pad_sequence([side[row] for row in rows], True, PADDING) for side in self.sides]
        return text + [features[rows] for features in self.features]


def transport(real: Tensor, drawn: Tensor, entropy: float) -> Tensor:
    """Sinkhorn's iteration, for at most 50 steps."""
    cost = 1 - normalize(real, dim=-1) @ normalize(drawn, dim=-1).mT  # (batch, patches, patches)
    with torch.no_grad():
        mu, nu = (normalize(side.norm(dim=-1, keepdim=True), p=1, dim=1) for side in (real, drawn))
        kernel = (-cost / entropy).exp()
        v = torch.ones_like(nu)
        for step in range(50):
            u = mu / (kernel @ v)
            v = nu / (kernel.mT @ u)
            if step % 10 == 0 and (u * (kernel @ v) - mu).norm() < 1e-5:
                break
        plan = u * kernel * v.mT
    return (plan * cost).sum((1, 2)).mean()


def contrast(image: Tensor, text: Tensor, temperature: float) -> Tensor:
    logits = normalize(image) @ normalize(text).T / temperature
    own = torch.arange(len(logits), device=logits.device)
    return cross_entropy(logits, own) + cross_entropy(logits.T, own)


def loss_of(network: PlainNetwork, settings: Loss, source: Tensor, target: Tensor, *images: Tensor) -> Tensor:
    padding = source == PADDING
    live = target != PADDING
    source = source.clamp_min(0)
    previous = pad(target[:, :-1].clamp_min(0), (1, 0))
    with torch.autocast(source.device.type, torch.bfloat16, enabled=source.is_cuda):
        fused = network.fusion(network.encode(source, padding), padding, [image.float() for image in images])
        memories = [fused]
        if settings.second_pass == "text":
            memories.append(Fused(network.encode(source, padding), padding))
        passes = [network.decode(previous, memory) for memory in memories]  # each (batch, length, width)
        logits = [linear(states[live], network.target_embedding.weight).float() for states in passes]
    loss = sum(cross_entropy(each, target[live], label_smoothing=settings.label_smoothing) for each in logits)
    if settings.kl:
        with_image, without = (each.log_softmax(-1) for each in logits)
        loss = loss + settings.kl * kl_div(without, with_image, reduction="batchmean", log_target=True)
    if settings.ot:
        real, drawn = (patches.float() for patches in fused.patches)
        loss = loss + settings.ot * transport(real, drawn, settings.ot_entropy)
    if settings.itc:
        pooled = (passes[-1].float() * live[:, :, None]).sum(1)
        loss = loss + settings.itc * contrast(fused.summary.float(), pooled, settings.itc_temperature)
    return loss


def train(order: Order) -> Outcome:
    gpu = torch.cuda.is_available()
    device = torch.device("cuda" if gpu else "cpu")
    network = PlainNetwork(order.job, order.vocabulary_sizes).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4)
    dataset = MicroBatches(order)

    def backward(batch: list[Tensor]) -> Tensor:
        loss = loss_of(network, order.job.loss, *(tensor.to(device, non_blocking=True) for tensor in batch))
        loss.backward()
        return loss.detach()

    backward([tensor[:2] for tensor in dataset[0]]).item()  # libraries load on first use, which is not training
    batches = iter(DataLoader(dataset, batch_size=None, num_workers=4 if gpu else 0, pin_memory=gpu))
    tokens = 0
    start = time.perf_counter()
    for update in order.updates:
        optimizer.zero_grad()
        for _ in update:
            batch = next(batches)
            loss = backward(batch)
            tokens += int((batch[1] != PADDING).sum())
        optimizer.step()
    if not loss.isfinite():  # this also waits for the device
        raise RuntimeError("The plain loop's loss is not finite.")
    return Outcome(tokens, time.perf_counter() - start, sum(weight.numel() for weight in network.parameters()))


if __name__ == "__main__":
    print(json.dumps([train(Order(**json.loads(Path(file).read_bytes()))) for file in sys.argv[1:]]))
