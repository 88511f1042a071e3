"""A run's job.yaml and a sweep's best.yaml state every setting, and must rerun what they ran in any later version."""

from typing import Any

from mmtlab.hub import is_open_clip
from mmtlab.job.syntax import flattened, merged

# Nobody writes all of these by hand, and every stored job has them.
SIGNS = {"loss.ot_entropy", "loss.itc_temperature", "imagine.compile", "vision.permuted", "sweep.per_gpu"}


def as_it_ran(settings: dict[str, Any]) -> dict[str, Any]:
    """If the job was stored before version 0.3, add what the settings that it lacks were then."""
    flat = flattened(settings)
    if not flat.keys() >= SIGNS or "loss.ot_spread" in flat:
        return settings
    then: dict[str, Any] = {"loss": {"ot_spread": 0}}
    if flat.get("fusion.module") == "imco":
        then["fusion"] = {"join": flat.get("fusion.join", "gated")}
    if flat.get("vision.pooled") is True and not is_open_clip(str(flat.get("vision.encoder"))):
        then["vision"] = {"pooled": "mean"}
    return merged(settings, then)
