"""What a multimodal model does with its images: its gates, its attention, and how alike its two images are."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, cosine_similarity

from mmtlab.evaluation.distribution import Distribution
from mmtlab.model.batch import Examples
from mmtlab.model.layers import Attention
from mmtlab.model.network import Network
from mmtlab.vision.gate import true_over_false

MAX_SIDE = 8  # of a stored attention map


def distribution(values: np.ndarray, low: float = 0, high: float = 1) -> Distribution:
    p05, p50, p95 = np.quantile(values, [0.05, 0.5, 0.95]).tolist()
    counts = np.histogram(values.clip(low, high), 50, (low, high))[0].tolist()
    mean, std = float(values.mean()), float(values.std())
    return Distribution(mean=mean, std=std, p05=p05, p50=p50, p95=p95, range=(low, high), counts=counts)


@torch.inference_mode()
def diagnose(network: Network, examples: Examples, spatial: bool) -> tuple[dict[str, Distribution], list[list[float]]]:
    """Distributions by name, and each row's attention over a square grid (empty where the model has none)."""
    assert examples.pictures
    values: dict[str, list[Tensor]] = defaultdict(list)
    attention: list[list[float]] = [[] for _ in examples.source.lengths]
    seen: list[Tensor] = []
    readers = [module for module in network.modules() if isinstance(module, Attention) and module.reads_image]
    hooks = [reader.register_forward_hook(lambda m, args, _: seen.append(m.weights(*args[:2]))) for reader in readers]
    alike = defaultdict(list)  # rows of one length need no padding, which would count as queries
    for row, lengths in enumerate(zip(examples.source.lengths, examples.target.lengths, strict=True)):
        alike[lengths].append(row)
    for rows in (same[start : start + 32] for same in alike.values() for start in range(0, len(same), 32)):
        batch = examples.batch(np.array(rows))
        assert batch.images
        seen.clear()
        _, memory = network(batch)
        if memory.gate is not None:
            values["fusion_gate"].append(memory.gate.mean(-1).flatten())
        for when, pair in (("before", batch.images.pair), ("after", memory.pair)):
            if pair and memory.pair:
                values[f"real_{when}"].append(pair[0].float().mean(1))
                values[f"drawn_{when}"].append(pair[1].float().mean(1))
        side = math.isqrt(batch.images.real.shape[1])
        if seen and spatial and side > 1 and side**2 == batch.images.real.shape[1]:
            grid = torch.stack([weights[:, : side**2] for weights in seen]).mean(0).view(-1, side, side)
            grid = adaptive_avg_pool2d(grid, min(side, MAX_SIDE)).flatten(1)
            for row, weights in zip(rows, (grid / grid.amax(1, keepdim=True)).nan_to_num().tolist(), strict=True):
                attention[row] = [round(weight, 2) for weight in weights]
    for hook in hooks:
        hook.remove()

    whole = {name: torch.cat(parts).cpu() for name, parts in values.items()}
    found = {"fusion_gate": distribution(whole["fusion_gate"].numpy())} if "fusion_gate" in whole else {}
    if examples.pictures.drawn:
        found["alpha"] = distribution(examples.pictures.alpha)
    if vectors := examples.pictures.vectors:
        wins = true_over_false(vectors.real, vectors.text, examples.pictures.identity)
        found |= {"gate_true_over_false": distribution(wins)} if len(wins) else {}
    for when in ("before", "after") if "real_after" in whole else ():
        real, drawn = whole[f"real_{when}"], whole[f"drawn_{when}"]
        for name, other in (("paired", drawn), ("unrelated", drawn.roll(len(drawn) // 2, 0))):
            found[f"cosine_{name}_{when}_ot"] = distribution(cosine_similarity(real, other).numpy(), -1)
    return found, attention
