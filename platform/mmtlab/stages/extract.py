"""The extract stage: fill the feature store with what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mmtlab import progress
from mmtlab.job.settings import Vision
from mmtlab.stages.engine import Engine
from mmtlab.stages.run import Run, text_key
from mmtlab.vision.store import FeatureStore
from mmtlab.workspace import Workspace

SHARD = 256
TEXT = "text"


class Shard(NamedTuple):
    kinds: tuple[str, ...]
    keys: list[str]
    sources: list[str]  # image paths, or sentences


@dataclass
class Needs:
    """All that a job's runs want from one encoder, so that each image passes through it once."""

    workspace: Workspace
    encoder_id: str
    settings: Vision
    wanted: dict[str, dict[str, str]] = field(default_factory=dict)  # kind -> key -> source

    def missing(self) -> list[Shard]:
        kinds: dict[tuple[str, str], list[str]] = {}
        for kind, sources in self.wanted.items():
            for key in FeatureStore(self.workspace, self.encoder_id, kind).missing(sources):
                kinds.setdefault((key, sources[key]), []).append(kind)
        alike: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        for item, lacking in kinds.items():
            alike.setdefault(tuple(lacking), []).append(item)
        parts = (
            (lacking, items[at : at + SHARD]) for lacking, items in alike.items() for at in range(0, len(items), SHARD)
        )
        return [Shard(lacking, [key for key, _ in part], [source for _, source in part]) for lacking, part in parts]


class Extractor:
    def __init__(self, settings: Vision, workspace: Workspace, encoder_id: str) -> None:
        from mmtlab.model.batch import default_device
        from mmtlab.model.kernels import keep_freed_memory
        from mmtlab.vision.encoders import load_encoder

        keep_freed_memory()
        self.encoder = load_encoder(settings.encoder, default_device(), settings.random_weights)
        self.batch, self.workspace, self.encoder_id = settings.batch, workspace, encoder_id

    def __call__(self, shard: Shard) -> int:
        if shard.kinds == (TEXT,):
            outputs = {TEXT: self.encoder.texts(shard.sources)}
        else:
            files = [self.workspace.root / path for path in shard.sources]
            for file in files:
                if not file.exists() and file.is_relative_to(self.workspace.root):
                    self.workspace.pull(file)
            outputs = self.encoder.images(files, self.batch)
        for kind in shard.kinds:
            FeatureStore(self.workspace, self.encoder_id, kind).put(shard.keys, outputs[kind])
        return len(shard.keys)


def needs_of(runs: Sequence[Run]) -> list[Needs]:
    needs: dict[str, Needs] = {}

    def want(run: Run, role: str, name: str, kind: str, sources: dict[str, str]) -> None:
        settings = run.job.vision.model_copy(update={"encoder": name})
        entry = needs.setdefault(run.ids[role], Needs(run.workspace, run.ids[role], settings))
        entry.wanted.setdefault(kind, {}).update(sources)

    for run in (run for run in runs if "encoder" in run.ids):
        job = run.job
        images = {
            key: run.paths[key] for by_split in (run.real, run.drawn) for keys in by_split.values() for key in keys
        }
        want(run, "encoder", job.vision.encoder, run.feature_kind, images)
        if job.uses_gate:
            want(run, "gate", job.gate.encoder, job.gate.image_kind, images)
            want(
                run,
                "gate",
                job.gate.encoder,
                TEXT,
                {text_key(p): p for prompts in run.prompts.values() for p in prompts},
            )
    return list(needs.values())


def extract(runs: Sequence[Run], engine: Engine) -> dict[str, int]:
    count = 0
    for needs in needs_of(runs):
        with needs.workspace.lock(f"extract-{needs.encoder_id}"):
            if shards := needs.missing():
                with progress.bar("extract", sum(len(shard.keys) for shard in shards), "items") as bar:
                    for done in engine.pool(Extractor, (needs.settings, needs.workspace, needs.encoder_id), shards):
                        bar.update(done)
                        count += done
    return {"items_extracted": count}
