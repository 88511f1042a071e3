"""One file for each way to join text and image, and the look-up of a fusion by name."""

import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path

from mmtlab.errors import InputError, did_you_mean
from mmtlab.files import fingerprint
from mmtlab.job.settings import Loss
from mmtlab.model.fusion import Fusion, ImageProjection
from mmtlab.model.interfaces import Memory

__all__ = ["BUILT_IN", "Fusion", "ImageProjection", "Memory", "fusion_class"]

BUILT_IN = {
    "doubly_attentive": "DoublyAttentive",
    "easy2hard": "Easy2Hard",
    "gated": "Gated",
    "imco": "ImCo",
    "mm_self_attention": "MultimodalSelfAttention",
    "sammt": "Sammt",
    "selective": "Selective",
    "zerommt": "ZeroMMT",
}
RESERVED = {"loss", "nll", "ce", "ce_second", "lr", "update", "valid_nll", *Loss.model_fields} - {"ot", "itc"}


@cache
def fusion_class(name: str) -> type[Fusion]:
    """A built-in name, `installed.module:Class` or `/path/file.py:Class`. The last two run that code."""
    if name in BUILT_IN:
        return getattr(importlib.import_module(f"{__name__}.{name}"), BUILT_IN[name])
    module_name, colon, class_name = name.rpartition(":")
    if not colon:
        raise InputError(f"Unknown fusion.module '{name}'. {did_you_mean(name, [*BUILT_IN, 'none'])}")
    try:
        if Path(module_name).is_absolute():
            spec = importlib.util.spec_from_file_location(f"mmtlab_user_{fingerprint(module_name)}", module_name)
            assert spec and spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(module_name)
        found = getattr(module, class_name)
    except (ImportError, AttributeError, SyntaxError, OSError) as error:
        raise InputError(f"fusion.module '{name}': {error}. Put its file beside the job, or install it.") from None
    if not (isinstance(found, type) and issubclass(found, Fusion)):
        raise InputError(f"fusion.module '{name}' must be a subclass of mmtlab.model.extend.Fusion.")
    for loss in (*found.loss_weights, *found.logged):
        if loss in RESERVED or not loss.isidentifier():
            raise InputError(f"{class_name} cannot call a loss '{loss}'. Take a plain name that mmtlab does not use.")
    return found
