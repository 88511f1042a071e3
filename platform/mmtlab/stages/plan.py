"""From jobs to runs: read and check the data, and name each piece of work by what decides its result."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from mmtlab.corpus.digests import Digests
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.rows import Corpus, read_corpus
from mmtlab.errors import InputError, did_you_mean
from mmtlab.files import fingerprint, visible_files
from mmtlab.hub import is_open_clip
from mmtlab.job.controls import control
from mmtlab.job.data import Data
from mmtlab.job.fields import Section
from mmtlab.job.load import validated
from mmtlab.job.settings import Cluster, Fusion, Job, Tracking
from mmtlab.stages.run import BySplit, Run
from mmtlab.vision.recipes import recipe_of
from mmtlab.workspace import Workspace

# These change where or how fast a result is made, but not the result.
NEUTRAL = {
    "train": {"workers", "gpus", "cpus", "cuda_graphs", "checkpoint_seconds"},
    "vision": {"batch"},
    "imagine": {"batch", "compile"},
}
NAMED_WEIGHTS = {
    "vision": ["encoder"],
    "gate": ["encoder"],
    "pretrained": ["encoder", "decoder"],
    "imagine": ["generator", "model", "refiner", "folder"],
}
FITTED = ("train", "valid")


class Planner:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.digests = workspace, Digests(workspace)
        self._data = cache(self._read)

    def plan(self, jobs: Sequence[Job], also_known: Sequence[Job] = ()) -> list[Run]:
        """A run for each job and each of its controls. A control that equals another run is left out."""
        fusion_keys = {key for job in (*jobs, *also_known) for key in _fusion_settings(job).model_fields}
        jobs = [_resolved(job, fusion_keys) for job in jobs]
        runs = [self._run(job) for job in jobs]
        planned = {(run.settings_id, run.job.seed) for run in runs}
        for run in [run for run in runs if run.job.multimodal]:
            matched = {kind: self._run(_resolved(control(run.job, kind), set())) for kind in ("text_only", "permuted")}
            run.controls = {
                kind: other.settings_id for kind, other in matched.items() if other.settings_id != run.settings_id
            }
            for other in (matched[kind] for kind in run.job.controls):
                if (other.settings_id, other.job.seed) not in planned:
                    planned.add((other.settings_id, other.job.seed))
                    runs.append(other)
        return runs

    def _read(
        self, data_json: str, images: bool
    ) -> tuple[Corpus, Masker, BySplit, dict[str, str], dict[str, str], dict[str, str]]:
        data = Data.model_validate(json.loads(data_json))
        corpus = read_corpus(data, images)
        digests = (
            self.digests.images(str(row.image) for rows in corpus.splits.values() for row in rows) if images else {}
        )
        real = {split: [digests[str(row.image)] for row in rows] for split, rows in corpus.splits.items() if images}
        text_ids = {
            split: fingerprint([(r.source, r.target, r.wrong) for r in rows]) for split, rows in corpus.splits.items()
        }
        image_ids = {split: fingerprint(keys) for split, keys in real.items()}
        return corpus, Masker.of(data.mask), real, {key: path for path, key in digests.items()}, text_ids, image_ids

    def _run(self, job: Job) -> Run:
        opens_images = (job.uses_real and not job.vision.features) or (
            job.uses_drawn and job.imagine.generator == "retrieval"
        )
        corpus, masker, real, paths, text_ids, image_ids = self._data(job.data.model_dump_json(), opens_images)
        ids = {"vocabulary": fingerprint(text_ids["train"], job.subwords.model_dump())}
        if job.multimodal and job.vision.features:
            image_ids = self._ready_ids(job, corpus)
        elif job.multimodal:
            ids["encoder"] = fingerprint(self.digests.model(job.vision.encoder), job.vision.random_weights)
        if job.uses_gate:
            if not is_open_clip(job.gate.encoder):
                raise InputError(
                    f"gate.encoder must be an open_clip model, not '{job.gate.encoder}'. For none, set gate=fixed."
                )
            ids["gate"] = fingerprint(self.digests.model(job.gate.encoder), job.vision.random_weights)
        drawn: BySplit = {}
        if job.uses_drawn and job.imagine.generator == "folder":
            drawn, folder_paths = self._folder_images(job, corpus)
            paths = paths | folder_paths
        elif job.uses_drawn and job.imagine.generator != "retrieval":
            recipe = asdict(recipe_of(job.imagine))
            ids["generator"] = fingerprint(
                recipe | {key: self.digests.model(recipe[key] or "") for key in ("model", "refiner")}
            )

        prompter = None
        if job.translates_prompts:  # it depends on the data alone, so that its pictures serve every method
            plain = Job(
                method="prompter",
                data=job.data,
                train=job.train if not job.pretrained else Job.model_fields["train"].default,
            )
            prompter = self._run(plain.changed(model=job.model, subwords=job.subwords))
        module_file = Path(job.fusion.module.rpartition(":")[0])
        code = module_file.read_text(encoding="utf-8") if module_file.is_absolute() else None
        rows = {split: [text_ids[split], image_ids.get(split), drawn.get(split)] for split in corpus.splits}
        form = job.data.source, job.data.target, job.data.tokenized, masker.words, masker.keep_first
        made_of = self._identity(job), form, [rows[split] for split in FITTED], code, prompter and prompter.settings_id
        settings = {
            "data": job.data.model_dump(mode="json", include={"corpus", "source", "target", "mask", "missing_images"})
        }
        return Run(
            job=job.changed(tracking=Tracking(), cluster=Cluster()),
            workspace=self.workspace,
            corpus=corpus,
            masker=masker,
            settings=settings | _shaping(job, exclude_defaults=False) | {"evaluate": search_of(job)},
            settings_id=fingerprint(*made_of, length=10),
            evaluation_id=fingerprint(job.evaluate.model_dump(exclude_defaults=True), rows, length=10),
            ids=ids,
            code=code,
            prompter=prompter,
            real=real,
            drawn=drawn,
            paths=dict(paths),
        )

    def _identity(self, job: Job) -> dict[str, Any]:
        """The settings that differ from their defaults, so that a setting added later renames no stored run."""
        settings = _shaping(job, exclude_defaults=True)
        for section, keys in NAMED_WEIGHTS.items():
            for key in set(keys) & set(settings.get(section, ())):
                settings[section][key] = None if key == "folder" else self.digests.model(settings[section][key])
        settings.get("vision", {}).pop("features", None)
        own = validated(_fusion_settings(job), job.fusion.model_extra or {}, "").model_dump(
            mode="json", exclude_defaults=True
        )
        return settings | {"fusion": [Path(job.fusion.module).name, own], "gated_by_clip": job.uses_gate}

    def _ready_ids(self, job: Job, corpus: Corpus) -> dict[str, str]:
        from mmtlab.vision.table import ready_features

        if absent := [split for split in corpus.splits if split not in job.vision.features]:
            raise InputError(f"vision.features has no file for {', '.join(absent)}. Add it, or set data.only_tests.")
        files = {split: job.vision.features[split] for split in corpus.splits}
        ids = {
            split: fingerprint(self.digests.model(files[split]), [r.line for r in rows])
            for split, rows in corpus.splits.items()
        }
        shapes = {
            str(file): tuple(ready_features(file, corpus.lines[split]).shape[1:]) for split, file in files.items()
        }
        if len(set(shapes.values())) > 1:
            raise InputError(f"vision.features must all have one shape for each row, but they have {shapes}.")
        return ids

    def _folder_images(self, job: Job, corpus: Corpus) -> tuple[BySplit, dict[str, str]]:
        assert job.imagine.folder
        files, missing = {}, []
        for split, rows in corpus.splits.items():
            there = {
                int(file.stem): str(file) for file in visible_files(job.imagine.folder / split) if file.stem.isdecimal()
            }
            if 0 in there:
                raise InputError(f"{there[0]}: images in imagine.folder are numbered by row, from 1.")
            files[split] = [there.get(row.line, "") for row in rows]
            if absent := [row.line for row in rows if row.line not in there]:
                missing.append(
                    f"{split}: {len(absent)} of {len(rows)} (first: {job.imagine.folder / split}/{absent[0]}.png)"
                )
        if missing:
            raise InputError("Images are missing from imagine.folder.\n  " + "\n  ".join(missing))
        digests = self.digests.images(path for paths in files.values() for path in paths)
        return {split: [digests[p] for p in paths] for split, paths in files.items()}, {
            k: p for p, k in digests.items()
        }


def search_of(job: Job) -> dict[str, Any]:
    return job.evaluate.model_dump(include={"beam", "length_penalty"})


def _shaping(job: Job, exclude_defaults: bool) -> dict[str, Any]:
    """The sections that this method reads."""
    used = {"vision": job.multimodal, "imagine": job.uses_drawn, "gate": job.uses_gate}
    used |= {"subwords": not job.pretrained, "pretrained": bool(job.pretrained)}
    sections = {"model", "fusion", "loss", "train", *(name for name, is_used in used.items() if is_used)}
    settings = job.model_dump(mode="json", include=sections, exclude=NEUTRAL, exclude_defaults=exclude_defaults)
    return {name: values for name, values in settings.items() if values}


def _fusion_settings(job: Job) -> type[Section]:
    if not job.multimodal:
        return Section
    from mmtlab.model.fusions import fusion_class

    return fusion_class(job.fusion.module).Settings


def _resolved(job: Job, fusion_keys: set[str]) -> Job:
    """The job with its fusion's own settings checked and filled in, and the losses that cannot apply at zero.

    A job's methods share its `fusion` section, so a key that is another method's is passed over.
    """
    kind, given = _fusion_settings(job), job.fusion.model_extra or {}
    for key in given.keys() - fusion_keys - kind.model_fields.keys():
        raise InputError(
            f"Unknown key 'fusion.{key}' for '{job.method}'. {did_you_mean(key, {'module', *fusion_keys})}"
        )
    own = validated(
        kind, {key: value for key, value in given.items() if key in kind.model_fields}, job.method, "fusion."
    )
    supports: tuple[str, ...] = ()
    if job.multimodal:
        from mmtlab.model.fusions import fusion_class

        supports = fusion_class(job.fusion.module).supports
    loss: dict[str, Any] = {}
    if "itc" not in supports:
        loss["itc"] = 0
    if "ot" not in supports or job.vision.images != "both":
        loss["ot"] = 0
    if job.loss.second_pass == "none":
        loss["kl"] = 0
    if job.loss.second_pass == "drawn" and not job.multimodal:
        loss["second_pass"] = "dropout"
    model = {} if job.multimodal else {"feature_dropout": 0}
    return job.changed(model=model, fusion=Fusion(module=job.fusion.module, **own.model_dump(mode="json")), loss=loss)
