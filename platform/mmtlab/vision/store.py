"""The feature store: fp16 arrays under content keys, in shards that are written once and memory-mapped."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mmtlab.files import fingerprint, json_if_whole
from mmtlab.workspace import Workspace

if TYPE_CHECKING:
    from torch import Tensor

    from mmtlab.vision.table import FeatureTable

LABEL = "store.json"  # in the folder of an encoder or a generator: its name, for people


@dataclass(frozen=True)
class FeatureStore:
    """One kind of one encoder's output. `X.json` lists the keys of `X.safetensors`, and is written after it."""

    workspace: Workspace
    encoder: str  # a fingerprint of the encoder's identity
    kind: str

    @property
    def folder(self) -> Path:
        return self.workspace.root / "features" / self.encoder / self.kind

    def missing(self, keys: Iterable[str]) -> list[str]:
        index = self._index()
        return [key for key in dict.fromkeys(keys) if key not in index]

    def put(self, keys: Sequence[str], features: Tensor) -> None:
        from safetensors.torch import save

        shard = self.folder / f"{fingerprint(list(keys))}.safetensors"
        with self.workspace.writing(shard) as partial:
            partial.write_bytes(save({"features": features.half().contiguous()}))
        self.workspace.write_json(shard.with_suffix(".json"), {"keys": list(keys)}, indent=None)

    def table(self, keys: Sequence[str]) -> FeatureTable:
        """The features of these keys, in this order. Nothing is read until it is used."""
        from safetensors.torch import load_file

        from mmtlab.vision.table import FeatureTable

        index = self._index()
        numbers: dict[Path, int] = {}
        places = [(numbers.setdefault(index[key][0], len(numbers)), index[key][1]) for key in keys]
        return FeatureTable([load_file(self.workspace.fetch(shard))["features"] for shard in numbers], places)

    def _index(self) -> dict[str, tuple[Path, int]]:
        """Each key's shard and row. A damaged shard or listing counts as missing, so it is made again."""
        index = {}
        for file in sorted(self.workspace.fetch(self.folder, "*.json").glob("[!.]*.json")):
            shard, listing = file.with_suffix(".safetensors"), json_if_whole(file)
            if listing and self.workspace.is_whole(shard):
                index.update({key: (shard, row) for row, key in enumerate(listing["keys"])})
        return index
