"""Finish a job's settings: those that only its fusion's class knows, and the losses that cannot apply."""

from collections.abc import Set
from typing import Any

from mmtlab.errors import InputError, did_you_mean
from mmtlab.job.fields import Section
from mmtlab.job.load import validated
from mmtlab.job.settings import Fusion, Job


def fusion_settings(job: Job) -> type[Section]:
    return _fusion_class(job).Settings if job.multimodal else Section


def resolved(job: Job, other_keys: Set[str] = frozenset()) -> Job:
    """The job with its fusion's own settings checked and filled in, and the losses that cannot apply at zero.

    A job's methods share its `fusion` section, so `other_keys`, which are another method's, are passed over.
    """
    kind, given = fusion_settings(job), job.fusion.model_extra or {}
    if unknown := sorted(given.keys() - other_keys - kind.model_fields.keys()):
        suggestion = did_you_mean(unknown[0], {"module", *other_keys})
        raise InputError(f"Unknown key 'fusion.{unknown[0]}' for '{job.method}'. {suggestion}")
    own = validated(kind, {key: given[key] for key in given.keys() & kind.model_fields.keys()}, job.method, "fusion.")
    fusion = Fusion(module=job.fusion.module, **own.model_dump(mode="json"))
    model = {} if job.multimodal else {"feature_dropout": 0}
    return job.changed(model=model, fusion=fusion, loss=_losses_that_cannot_apply(job))


def _losses_that_cannot_apply(job: Job) -> dict[str, object]:
    supports = _fusion_class(job).supports if job.multimodal else ()
    loss: dict[str, object] = {}
    if "itc" not in supports:
        loss["itc"] = 0
    if "ot" not in supports or job.vision.images != "both":
        loss["ot"] = 0
    if job.loss.second_pass == "none":
        loss["kl"] = 0
    if job.loss.second_pass == "drawn" and not job.multimodal:
        loss["second_pass"] = "dropout"
    return loss


def _fusion_class(job: Job) -> Any:
    from mmtlab.model.fusions import fusion_class  # it imports PyTorch, which a finished text-only job never needs

    return fusion_class(job.fusion.module)
