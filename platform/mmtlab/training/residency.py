"""Whether features stay on the GPU, or stream from disk."""

from dataclasses import replace

import torch

from mmtlab.model.batch import Examples

HEADROOM = 0.15  # of the worker's share: for the CUDA context, validation, search and batches on their way


def room_for_features(device: torch.device, gpu_share: float) -> float:
    """The bytes that are left of this worker's share of the card. Ask once the step has reached its peak."""
    free, total = torch.cuda.mem_get_info(device)
    share = gpu_share * total
    return min(free, share - torch.cuda.max_memory_reserved(device)) - HEADROOM * share


def place_features(splits: list[Examples], device: torch.device, gpu_share: float) -> list[Examples]:
    """The splits with their features on the GPU if all of them fit, and otherwise as they are."""
    size = sum(split.pictures.nbytes for split in splits if split.pictures)
    if device.type != "cuda" or size > room_for_features(device, gpu_share):
        return splits
    return [replace(split, pictures=split.pictures and split.pictures.to(device)) for split in splits]
