"""How a diagnostic's values are spread."""

from mmtlab.stored import Stored


class Distribution(Stored):
    mean: float
    std: float
    p05: float
    p50: float
    p95: float
    range: tuple[float, float]
    counts: list[int]  # a histogram over the range
