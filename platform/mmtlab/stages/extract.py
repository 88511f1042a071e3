"""The extract stage: fill the feature store with what is missing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mmtlab import progress
from mmtlab.corpus.digests import content_key
from mmtlab.engines.engine import Engine
from mmtlab.engines.resources import Demand
from mmtlab.engines.worker import Worker
from mmtlab.job.settings import Vision
from mmtlab.runs.run import Run, changed_since_planning, one_seed_each, require_unchanged
from mmtlab.stages.imagine import drawn_images, prompts_of, text_key, translate_prompts
from mmtlab.vision.kinds import TEXT, UNIT_EMBEDDING, gate_kind
from mmtlab.vision.store import LABEL, FeatureStore
from mmtlab.workspace import Workspace

SHARD = 256  # images or sentences


class Shard(NamedTuple):
    kinds: tuple[str, ...]  # the encoder's outputs to store
    keys: list[str]
    sources: list[str]  # image paths, or sentences


@dataclass
class Extraction:
    """All that a job's runs want from one encoder, so that each image passes through it once."""

    workspace: Workspace
    encoder_id: str
    settings: Vision
    local_digests: Mapping[str, str]
    wanted: dict[str, dict[str, str]] = field(default_factory=dict)  # kind -> key -> source

    def missing(self) -> list[Shard]:
        lacking = defaultdict(list)  # (key, source) -> kinds
        for kind, sources in self.wanted.items():
            for key in FeatureStore(self.workspace, self.encoder_id, kind).missing(sources):
                lacking[key, sources[key]].append(kind)
        alike = defaultdict(list)  # kinds -> (key, source)
        for item, kinds in lacking.items():
            alike[tuple(kinds)].append(item)
        shards = []
        for shared_kinds, items in alike.items():
            for start in range(0, len(items), SHARD):
                keys, paths = zip(*items[start : start + SHARD], strict=True)
                shards.append(Shard(shared_kinds, list(keys), list(paths)))
        return shards


def extractions(runs: Sequence[Run]) -> list[Extraction]:
    by_encoder: dict[str, Extraction] = {}

    def want(run: Run, name: str, store: FeatureStore, sources: Mapping[str, str]) -> None:
        settings = run.job.vision.model_copy(update={"encoder": name})
        digests = {name: run.local_digests[name]} if name in run.local_digests else {}
        extraction = by_encoder.setdefault(store.encoder, Extraction(run.workspace, store.encoder, settings, digests))
        extraction.wanted.setdefault(store.kind, {}).update(sources)

    for run in one_seed_each(runs):
        if not run.encoder_id:
            continue
        job, images = run.job, dict[str, str]()
        for image_set in filter(None, (run.real, drawn_images(run))):
            images |= image_set.paths
        want(run, job.vision.encoder, run.features, images)
        if job.uses_gate:
            want(run, job.gate.encoder, run.gate_vectors(gate_kind(job.gate)), images)
            want(run, job.gate.encoder, run.gate_vectors(TEXT), _prompts(run))
        if job.retriever and run.real:
            pool = {key: run.real.paths[key] for key in run.real.keys["train"]}
            want(run, job.retriever, run.retriever_vectors(UNIT_EMBEDDING), pool)
            want(run, job.retriever, run.retriever_vectors(TEXT), _prompts(run))
    return list(by_encoder.values())


def _prompts(run: Run) -> dict[str, str]:
    return {text_key(prompt): prompt for split in run.corpus.splits for prompt in prompts_of(run, split)}


def extract(runs: Sequence[Run], engine: Engine, demand: Demand) -> int:
    """Returns the number of images and sentences that were encoded."""
    count = 0
    for extraction in extractions(runs):
        workspace = extraction.workspace
        if not extraction.missing():  # so it never waits for another job's use of the same encoder
            continue
        with workspace.holding(f"extract-{extraction.encoder_id}", f"the features of {extraction.settings.encoder}"):
            shards = extraction.missing()
            if not shards:  # that job made them
                continue
            label = workspace.root / "features" / extraction.encoder_id / LABEL
            workspace.write_json(label, {"model": extraction.settings.encoder})
            actor = partial(
                ExtractionActor, extraction.settings, workspace, extraction.encoder_id, extraction.local_digests
            )
            with progress.bar("extract", sum(len(shard.keys) for shard in shards), "items") as bar:
                for done in engine.pool("extract", actor, shards, demand):
                    bar.update(done)
                    count += done
    return count


def extract_for_retrieval(runs: Sequence[Run], engine: Engine, demand: Demand) -> int:
    """A retriever searches by features, so its job's images are encoded, once for all its methods, before imagining."""
    retrieving = [run for run in one_seed_each(runs) if run.retriever_id]
    for run in retrieving:
        translate_prompts(run)
    retrievers = {run.retriever_id for run in retrieving}
    sharing = [run for run in runs if run.encoder_id in retrievers and not run.job.uses_drawn]
    return extract([*retrieving, *sharing], engine, demand)


class ExtractionActor:
    """Holds an encoder on its worker's device, and stores shards."""

    def __init__(
        self, settings: Vision, workspace: Workspace, encoder_id: str, planned: Mapping[str, str], worker: Worker
    ) -> None:
        from mmtlab.model.kernels import keep_freed_memory
        from mmtlab.vision.encoders import load_encoder

        keep_freed_memory()
        self.encoder = load_encoder(settings.encoder, worker.device, settings.random_weights)
        self.batch = settings.batch
        self.workspace = workspace
        self.encoder_id = encoder_id
        require_unchanged(workspace, planned)

    def __call__(self, shard: Shard) -> int:
        if shard.kinds == (TEXT,):
            outputs = {TEXT: self.encoder.texts(shard.sources)}
        else:
            outputs = self.encoder.images([self._file(path) for path in shard.sources], shard.kinds, self.batch)
            for key, path in zip(shard.keys, shard.sources, strict=True):
                if Path(path).is_absolute() and content_key(path) != key:
                    raise changed_since_planning(path)
        for kind in shard.kinds:
            FeatureStore(self.workspace, self.encoder_id, kind).put(shard.keys, outputs[kind])
        return len(shard.keys)

    def _file(self, path: str) -> Path:
        """A user's image lies where it is, and a drawn one in the workspace."""
        return Path(path) if Path(path).is_absolute() else self.workspace.fetch(self.workspace.root / path)
