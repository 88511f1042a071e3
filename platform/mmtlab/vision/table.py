"""Rows of features, wherever they lie: in memory-mapped shards, in a ready-made file or on a GPU."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmtlab.errors import InputError

ROWS_AT_ONCE = 256  # on their way to a device


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A host array on the device, without waiting for the device."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class FeatureTable:
    def __init__(self, shards: list[Tensor], places: Sequence[tuple[int, int]] | np.ndarray) -> None:
        self.shards = shards
        self.places = np.asarray(places, dtype=np.int64).reshape(-1, 2)  # each row's shard, and its row there

    @staticmethod
    def of(features: Tensor, rows: Sequence[int] | None = None) -> FeatureTable:
        return FeatureTable([features], [(0, row) for row in (range(len(features)) if rows is None else rows)])

    @property
    def width(self) -> int:
        return self.shards[0].shape[-1]

    @property
    def nbytes(self) -> int:
        """Of the distinct rows. A shard may also hold rows of other splits, which do not count."""
        return len(np.unique(self.places, axis=0)) * self.shards[0][0].nbytes

    def reordered(self, order: np.ndarray) -> FeatureTable:
        return FeatureTable(self.shards, self.places[order])

    def to(self, device: torch.device) -> FeatureTable:
        """The same rows from one tensor on the device, which holds each of them once."""
        places, rows = np.unique(self.places, axis=0, return_inverse=True)
        distinct = FeatureTable(self.shards, places)
        whole = self.shards[0].new_empty((len(places), *self.shards[0].shape[1:]), device=device)
        for start in range(0, len(places), ROWS_AT_ONCE):
            some = np.arange(start, min(start + ROWS_AT_ONCE, len(places)))
            whole[start : start + len(some)] = distinct.take(some, torch.device("cpu"))
        return FeatureTable.of(whole, rows.tolist())

    def whole(self) -> Tensor:
        return self.take(np.arange(len(self.places)), torch.device("cpu"))

    def take(self, rows: np.ndarray, device: torch.device) -> Tensor:
        first = self.shards[0]
        if len(self.shards) == 1 and first.device.type == device.type:
            return first[upload(self.places[rows, 1], device)]
        batch = torch.empty((len(rows), *first.shape[1:]), dtype=first.dtype, pin_memory=device.type == "cuda")
        torch.stack([self.shards[shard][row] for shard, row in self.places[rows].tolist()], out=batch)
        return batch.to(device, non_blocking=True)


def ready_features(path: Path, rows: int) -> Tensor:
    """A .npy or .pth file as memory-mapped (rows, tokens, width). No pickled code is run."""
    try:
        if path.suffix == ".npy":
            features = torch.from_numpy(np.load(path, mmap_mode="c", allow_pickle=False))
        else:
            features = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (OSError, ValueError, TypeError, EOFError, RuntimeError, pickle.UnpicklingError):
        raise InputError(f"{path} must be a .npy or .pth file that holds one array of numbers alone.") from None
    if not isinstance(features, Tensor) or not features.is_floating_point() or features.ndim not in (2, 3, 4):
        raise InputError(f"{path} must hold one float array of shape (N, D), (N, tokens, D) or (N, D, H, W).")
    if len(features) != rows:
        raise InputError(f"{path} has features for {len(features)} rows, but the text has {rows}.")
    if features.ndim == 4:
        return features.flatten(2).transpose(1, 2)
    return features if features.ndim == 3 else features[:, None]
