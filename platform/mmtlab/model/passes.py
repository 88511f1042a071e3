"""What a method's own losses can read and ask for, and what they may return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from mmtlab.job.settings import Loss
from mmtlab.model.batch import Batch
from mmtlab.model.interfaces import Backbone, Memory
from mmtlab.model.token_loss import kl_with_gradient
from mmtlab.vision.pictures import Images


class AcrossRows(NamedTuple):
    """A loss that compares rows with one another, so that it needs the whole micro-batch.

    `function(*inputs, negatives)` gives (rows,). `negatives` is (rows, rows): true where both rows are real and
    have different images.
    """

    function: Callable[..., Tensor]
    inputs: tuple[Tensor, ...]  # each (rows, ...), with the same other sizes for any rows


# By name. A tensor is (rows,) for a mean over sentences, (rows, target length) for a mean over tokens, or one number.
Losses = Mapping[str, Tensor | AcrossRows]


@dataclass(frozen=True)
class Passes:
    """A batch after the network has run on it."""

    batch: Batch
    memory: Memory  # of the first pass
    states: list[Tensor]  # the decoder's in each pass: (rows, target length, width)
    settings: Loss
    backbone: Backbone
    again: Callable[[Images | None], Tensor]  # another pass, on the source as the batch has it; gives its states
    frozen: Callable[[], Tensor]  # the same for the pre-trained translator alone, without gradients

    def divergence(self, teacher: Tensor, student: Tensor) -> Tensor:
        """(rows, target length): KL(teacher ‖ student) between two passes. Only `student` gets a gradient.

        The gradient is made along with the value, so that no logits are kept for the backward pass.
        """
        weight = self.backbone.output_weight
        values, gradient = kl_with_gradient(teacher.flatten(0, 1), student.flatten(0, 1), weight)
        linear = (student * gradient.view(student.shape)).sum(-1)
        return values.view(linear.shape) + (linear - linear.detach())
