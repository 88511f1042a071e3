"""What the training loop tells its caller."""

from dataclasses import dataclass

Record = dict[str, float]  # `update`, `lr`, each loss term, and at a validation `valid_nll`


@dataclass(frozen=True)
class Trained:
    """An event: training has come this far."""

    update: int
    total: int
    records: list[Record]  # the new ones; when training starts or resumes, all so far


@dataclass(frozen=True)
class Fitted:
    resumed_from: int
    updates: int
    seconds: float
    target_tokens: int
    valid_nll: float
    averaged_updates: list[int]
    parameters: int
    history: list[Record]
