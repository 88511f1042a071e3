"""What makes two trainings the same: their fully resolved settings, their rows, and the method's code.

The settings are written as their distance from baseline.yaml, which never changes. That says as much as
the settings themselves, whatever the defaults become, and lets a new setting leave every stored id as it is.
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from mmtlab.files import fingerprint
from mmtlab.job.settings import Job
from mmtlab.runs.code import edited_code, user_code
from mmtlab.runs.resolve import fusion_settings
from mmtlab.runs.results import Settings
from mmtlab.vision.kinds import POOLED, feature_kind

EVALUATION_REVISION = 4  # raise it when decoding or scoring gives other results, and runs are evaluated again

# These change where or how fast a result is made, but not the result. The prompter counts by its own id.
NEUTRAL = {
    "train": {"workers", "gpus", "cpus", "cuda_graphs", "compile", "checkpoint_seconds"},
    "vision": {"batch"},
    "imagine": {"batch", "compile", "prompter"},
}
NAMED_WEIGHTS = {
    "vision": {"encoder"},
    "gate": {"encoder"},
    "pretrained": {"model", "encoder", "decoder"},
    "imagine": {"generator", "model", "refiner", "retriever"},
}


@cache
def baseline() -> Settings:
    return yaml.safe_load(Path(__file__).with_name("baseline.yaml").read_text(encoding="utf-8"))


def shaping_settings(job: Job) -> Settings:
    """The sections that this method reads, whole."""
    used = {
        "subwords": not job.pretrained and not job.train.init_from,
        "pretrained": bool(job.pretrained),
        "vision": job.multimodal,
        "imagine": job.uses_drawn,
        "gate": job.uses_gate,
    }
    sections = {"model", "fusion", "loss", "train", *(name for name, is_used in used.items() if is_used)}
    return job.model_dump(mode="json", include=sections, exclude=NEUTRAL)


def readable_settings(job: Job) -> Settings:
    """What `list`, `compare` and MLflow show of a job."""
    data = job.data.model_dump(mode="json", include={"corpus", "source", "target", "mask", "missing_images"})
    search = job.evaluate.model_dump(include={"beam", "length_penalty", "guidance"})
    return {"data": data, **shaping_settings(job), "evaluate": search}


def settings_id(
    job: Job, text_form: object, rows: object, prompter_id: str | None, digest: Callable[[str], str]
) -> str:
    """The id that a job's seeds share. `digest` gives a local model's content, and a hub model's name."""
    parts = [_settings(job, digest), text_form, rows, user_code(job.fusion.module), prompter_id]
    if edited := edited_code(job.fusion.module):
        parts.append(edited)
    return fingerprint(*parts, length=10)


def evaluation_id(job: Job, rows: object) -> str:
    return fingerprint(EVALUATION_REVISION, job.evaluate.model_dump(mode="json"), rows, length=10)


def ranking_id(job: Job, fitted_rows: object) -> str:
    """Of how a model is ranked on validation data. Unlike an evaluation's id, it outlasts an upgrade."""
    return fingerprint(_beyond(job.evaluate.model_dump(mode="json"), baseline()["evaluate"]), fitted_rows, length=10)


def _settings(job: Job, digest: Callable[[str], str]) -> Settings:
    settings: Settings = {}
    for section, values in shaping_settings(job).items():
        if section != "fusion" and (distance := _beyond(values, baseline()[section])):
            settings[section] = distance
    for section, keys in NAMED_WEIGHTS.items():
        for key in keys & settings.get(section, {}).keys():
            settings[section][key] = digest(settings[section][key])
    if job.multimodal and job.vision.pooled and not job.vision.features:  # by what it means for this encoder
        kind = feature_kind(job.vision)
        settings["vision"]["pooled"] = True if kind == POOLED else kind
    # These files count through the rows that they serve, wherever they lie.
    settings.get("vision", {}).pop("features", None)
    if "folder" in settings.get("imagine", {}):
        settings["imagine"]["folder"] = None
    return settings | {"fusion": [Path(job.fusion.module).name, _fusion(job)], "gated_by_clip": job.uses_gate}


def _fusion(job: Job) -> Settings:
    own = job.fusion.model_extra or {}
    if ":" in job.fusion.module:  # the defaults of a user's class are part of its code
        return fusion_settings(job).model_validate(own).model_dump(mode="json", exclude_defaults=True)
    return _beyond(own, baseline()["fusions"].get(job.fusion.module, {}))


def _beyond(values: Mapping[str, Any], fixed: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in values.items() if key not in fixed or value != fixed[key]}
