"""From jobs to runs: read and check the data, and name each piece of work by what decides its result."""

from collections.abc import Container, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

from mmtlab.corpus.digests import Digests
from mmtlab.files import fingerprint
from mmtlab.job.controls import CONTROLS, control
from mmtlab.job.settings import Cluster, Job, Prompter, Tracking
from mmtlab.runs import identity
from mmtlab.runs.code import user_code, user_file
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.homes import at_home
from mmtlab.runs.resolve import own_keys, resolved, text_path
from mmtlab.runs.results import Settings
from mmtlab.runs.run import PROMPTER, Run
from mmtlab.runs.sizing import sized
from mmtlab.runs.sources import Sources, folder_images, read_sources, ready_feature_ids
from mmtlab.runs.start import find_start, inherited
from mmtlab.vision.recipes import recipe_of
from mmtlab.workspace import Workspace

FITTED = ("train", "valid")  # the splits that shape a model


class Planner:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.digests = Digests(workspace)
        self._start = cache(partial(find_start, workspace=workspace))
        self.sources: dict[tuple[str, bool], Sources] = {}

    def plan(self, jobs: Sequence[Job], siblings: Sequence[Job] = ()) -> list[Run]:
        """A run for each job and each of its controls. A control that equals another run is left out.

        `siblings` are the file's other methods, whose own settings these jobs may carry.
        """
        method_keys = own_keys([*jobs, *siblings])
        runs, controls = [], []
        for job in jobs:
            if job.train.init_from:
                job = inherited(job, self._start(job.train.init_from).card)
            job = resolved(job, method_keys)
            rows = len(self._sources(job).corpus.training)
            run = self._run(sized(job, rows).with_stated(None))
            matched = self._controls(run)
            runs.append(replace(run, controls={kind: other.settings_id for kind, other in matched.items()}))
            controls += [matched[kind] for kind in job.controls if kind in matched]
        for other in controls:
            if not any((run.settings_id, run.job.seed) == (other.settings_id, other.job.seed) for run in runs):
                runs.append(other)
        return at_home(runs)

    def _controls(self, run: Run) -> dict[str, Run]:
        if not run.job.multimodal:
            return {}
        matched = {kind: self._run(resolved(control(run.job, kind))) for kind in CONTROLS}
        return {kind: other for kind, other in matched.items() if other.settings_id != run.settings_id}

    def _run(self, job: Job) -> Run:
        sources = self._sources(job)
        corpus, masker, image_ids = sources.corpus, sources.masker, sources.image_ids
        has_ready_features = job.multimodal and bool(job.vision.features)
        if has_ready_features:
            image_ids = ready_feature_ids(job.vision, corpus, self.digests)
        given_drawn = None
        if job.uses_drawn and job.imagine.generator == "folder":
            given_drawn = folder_images(job.imagine, corpus, self.digests)
        drawn_keys = given_drawn.keys if given_drawn else {}
        prompter = self._prompter(job) if job.translates_prompts else None

        text_form = job.data.source, job.data.target, job.data.tokenized, masker.words, masker.keep_first
        fitted = [[sources.text_ids[split], image_ids.get(split), drawn_keys.get(split)] for split in FITTED]
        scored = {split: [ids, image_ids.get(split), drawn_keys.get(split)] for split, ids in sources.row_ids.items()}
        prompter_id = prompter.settings_id if prompter else None
        start = self._start(job.train.init_from) if job.train.init_from else None
        start_id = start and self.digests.model(start.folder / "model.safetensors")

        def id_of(job: Job) -> str:
            by_content = job.changed(train={"init_from": start_id})
            return identity.settings_id(by_content, text_form, fitted, prompter_id, self.digests.model)

        settings_id = id_of(job)
        endless = job.changed(train={"max_updates": 0, "max_epochs": None})
        return Run(
            job=job.changed(tracking=Tracking(), cluster=Cluster()),
            folder=RunFolder.named(self.workspace, job.method, job.seed, settings_id),
            corpus=corpus,
            masker=masker,
            settings=_with_rows(identity.readable_settings(job), sources),
            settings_id=settings_id,
            evaluation_id=identity.evaluation_id(job, scored),
            ranking_id=identity.ranking_id(job, dict(zip(FITTED, fitted, strict=True))),
            lineage_id=id_of(endless) if job.train.can_go_on else None,
            start=start,
            text_path=text_path(job, has_text_rows=bool(corpus.text_only)),
            vocabulary_id=start_id or fingerprint(sources.text_ids["train"], job.subwords.model_dump()),
            encoder_id=self.encoder_id(job, job.vision.encoder) if job.multimodal and not has_ready_features else None,
            gate_id=self.encoder_id(job, job.gate.encoder) if job.uses_gate else None,
            retriever_id=self.encoder_id(job, job.retriever) if job.retriever else None,
            generator_id=self.generator_id(job),
            controls={},
            code=user_code(job.fusion.module) if user_file(job.fusion.module) else None,
            prompter=prompter,
            real=sources.images,
            given_drawn=given_drawn,
            local_digests={name: self.digests.model(name) for name in _local_files(job, corpus.splits)},
        )

    def _sources(self, job: Job) -> Sources:
        encodes_real = job.uses_real and not job.vision.features
        retrieves = job.uses_drawn and job.imagine.generator == "retrieval"
        key = job.data.model_dump_json(), encodes_real or retrieves
        if key not in self.sources:
            cache = self.workspace.root / "cache/images"
            self.sources[key] = read_sources(job.data, encodes_real or retrieves, self.digests, cache)
        return self.sources[key]

    def encoder_id(self, job: Job, name: str) -> str:
        return fingerprint(self.digests.model(name), job.vision.random_weights)

    def generator_id(self, job: Job) -> str | None:
        if not job.draws:
            return None
        recipe = asdict(recipe_of(job.imagine))
        return fingerprint(recipe | {key: self.digests.model(recipe[key] or "") for key in ("model", "refiner")})

    def _prompter(self, job: Job) -> Run:
        """It depends on the data and on imagine.prompter alone, so that its pictures serve every method and trial."""

        def planned(recipe: Prompter) -> Run:
            place = job.train.model_dump(include=identity.NEUTRAL["train"])
            data = job.data.model_copy(update={"missing_targets": "drop"})
            return self._run(resolved(Job(method=PROMPTER, data=data, **dict(recipe)).changed(train=place)))

        if job.imagine.prompter == Prompter():
            # Version 0.1 gave the prompter the job's own recipe. Days of drawing may rest on one that it trained.
            train = Prompter().train if job.pretrained else job.train
            earlier = planned(Prompter(subwords=job.subwords, model=job.model, train=train))
            if earlier.folder.trained or earlier.folder.training():  # if it is damaged, it is trained again
                return earlier
        return planned(job.imagine.prompter)


def _with_rows(settings: Settings, sources: Sources) -> Settings:
    """The settings with the size and fingerprint of each split that shapes the model."""
    rows = {split: f"{len(sources.corpus.splits[split]):,} rows ({sources.text_ids[split][:6]})" for split in FITTED}
    if sources.image_ids:
        rows["images"] = fingerprint([sources.image_ids[split] for split in FITTED], length=6)
    return settings | {"data": settings["data"] | rows}


def _local_files(job: Job, splits: Container[str]) -> list[str]:
    """The models and ready features that this job takes from the disk."""
    names = []
    if job.multimodal:
        ready = [str(file) for split, file in job.vision.features.items() if split in splits]
        names += ready or [job.vision.encoder]
    if job.uses_gate:
        names.append(job.gate.encoder)
    if job.retriever:
        names.append(job.retriever)
    if job.draws:
        recipe = recipe_of(job.imagine)
        names += [recipe.model, recipe.refiner or ""]
    if job.pretrained:
        names += job.pretrained.parts.values()
    return [name for name in names if Path(name).is_absolute()]
