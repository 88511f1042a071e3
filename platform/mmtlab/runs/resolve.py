"""Finish a job's settings: those that only its fusion's class knows, and the losses that cannot apply."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING

from mmtlab.errors import InputError, did_you_mean
from mmtlab.job.fields import Section
from mmtlab.job.load import validated
from mmtlab.job.settings import Fusion, Job, Loss
from mmtlab.model.card import TextPath, cannot_be_guided

if TYPE_CHECKING:
    from mmtlab.model import fusion as model

IMAGE_LOSSES = ("ot", "itc")  # settings of every job, which apply where a fusion has them


def fusion_settings(job: Job) -> type[Section]:
    kind = _fusion_class(job)
    return kind.Settings if kind else Section


def own_keys(jobs: Iterable[Job]) -> set[str]:
    """The keys under `fusion` and `loss` that the classes of these jobs' fusions define."""
    keys = set()
    for kind in filter(None, map(_fusion_class, jobs)):
        keys |= {f"fusion.{key}" for key in kind.Settings.model_fields} | {f"loss.{key}" for key in kind.loss_weights}
    return keys


def resolved(job: Job, other_keys: Set[str] = frozenset()) -> Job:
    """The job with its fusion's own settings checked and filled in, and the losses that cannot apply at zero.

    A job's methods share its sections, so `other_keys`, which are another method's, are passed over.
    """
    _require_known(job, own_keys([job]) | other_keys)
    kind = _fusion_class(job)
    if kind and not job.multimodal and not kind.has_text_side():
        kind = None
    fusion = Fusion()
    if kind:
        given = {key: value for key, value in job.fusion if key in kind.Settings.model_fields}
        own = validated(kind.Settings, given, job.method, "fusion.")
        fusion = Fusion(module=job.fusion.module, **own.model_dump(mode="json"))
    model = {} if job.multimodal else {"feature_dropout": 0}
    loss = _applicable_loss(job, kind.loss_weights if kind else {})
    return job.changed(model=model, fusion=fusion, loss=loss)


def text_path(job: Job, has_text_rows: bool) -> TextPath:
    """What translates when this job's model is given no image. Guidance needs one, and is refused without."""
    kind = _fusion_class(job)
    if not kind or not job.multimodal or has_text_rows or job.loss.second_pass == "text":
        return "trained"
    translator = job.pretrained if job.pretrained and job.pretrained.model else None
    if translator and translator.keeps_base:
        is_untouched = not translator.lora_rank and not kind.has_text_side()
        if is_untouched or kind.falls_back_on_frozen:
            return "frozen"
    if job.evaluate.guidance != 1:
        raise InputError(
            f"evaluate.guidance: {cannot_be_guided(job.method)} Set it only under the variants of methods that were."
        )
    return None


def _require_known(job: Job, known: Set[str]) -> None:
    for name, section in (("fusion", job.fusion), ("loss", job.loss)):
        for key in sorted(section.model_extra or {}):
            if f"{name}.{key}" not in known:
                others = {other.partition(".")[2] for other in known if other.startswith(f"{name}.")}
                suggestion = did_you_mean(key, {*type(section).model_fields, *others})
                raise InputError(f"Unknown key '{name}.{key}' for '{job.method}'. {suggestion}")


def _applicable_loss(job: Job, declared: Mapping[str, float]) -> Loss:
    given = job.loss.model_dump()
    values = {key: given[key] for key in Loss.model_fields}
    values |= {name: given.get(name, default) for name, default in declared.items()}
    values |= {name: 0 for name in IMAGE_LOSSES if name not in declared or not job.multimodal}
    if job.vision.images != "both":
        values["ot"] = 0
    if not values["ot"]:
        values["ot_spread"] = 0
    if job.loss.second_pass == "none":
        values["kl"] = 0
    if job.loss.second_pass == "drawn" and not job.multimodal:
        values["second_pass"] = "dropout"
    return validated(Loss, values, job.method, "loss.")


def _fusion_class(job: Job) -> type[model.Fusion] | None:
    if job.fusion.module == "none":
        return None
    from mmtlab.model.fusions import fusion_class  # it imports PyTorch, which a finished text-only job never needs

    return fusion_class(job.fusion.module)
