"""Search spaces: YAML that maps any job key to a range or to a list of choices."""

import json
from pathlib import Path
from typing import Any

from pydantic import model_validator

from mmtlab.errors import InputError
from mmtlab.job.fields import Count, Section
from mmtlab.job.load import validated
from mmtlab.job.syntax import read_yaml

FIXED = ("method", "variants", "controls", "sweep", "tracking", "cluster", "name", "base")


class Range(Section):
    low: float
    high: float
    log: bool = False
    integer: bool = False
    points: Count = 3  # for grid search

    @model_validator(mode="after")
    def _ordered(self) -> "Range":
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be under high ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0")
        return self

    def grid(self) -> list[float]:
        shares = [index / max(1, self.points - 1) for index in range(self.points)]
        values = [
            self.low * (self.high / self.low) ** s if self.log else self.low + (self.high - self.low) * s
            for s in shares
        ]
        return list(dict.fromkeys(map(self.rounded, values)))

    def rounded(self, value: float) -> float:
        """Four digits, so that the winner's job file is readable and is exactly what was trained."""
        return round(value) if self.integer else min(max(float(f"{value:.4g}"), self.low), self.high)


Space = dict[str, Range | list[str]]


def load_space(path: Path) -> Space:
    """Each choice is kept as it would be typed after `key=`."""
    space: Space = {}

    def add(key: str, value: Any) -> None:
        if key.split(".")[0] in FIXED:
            raise InputError(f"{path}: '{key}' cannot be swept.")
        if isinstance(value, dict) and value.keys() & Range.model_fields.keys():
            space[key] = validated(Range, value, str(path), f"{key}.")
        elif isinstance(value, dict) and value:
            for inner, setting in value.items():
                add(f"{key}.{inner}", setting)
        elif isinstance(value, list) and value:
            space[key] = list(dict.fromkeys(map(_typed, value)))
        else:
            raise InputError(
                f"{path}: {key} must be a list of choices, or a range such as {{low: 0.1, high: 1, log: true}}."
            )

    for key, value in read_yaml(path).items():
        add(key, value)
    if not space:
        raise InputError(f"{path} names nothing to sweep.")
    return space


def _typed(choice: Any) -> str:
    if not isinstance(choice, str):
        return json.dumps(choice)
    beside = getattr(choice, "base", Path.cwd()) / choice
    return str(beside.resolve()) if "/" in choice and beside.exists() else str(choice)
