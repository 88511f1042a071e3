"""What a method's own losses can read and ask for, and what they may return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mmtlab.job.settings import Loss
from mmtlab.model.batch import Batch
from mmtlab.model.interfaces import Backbone, Memory
from mmtlab.model.token_loss import full_precision
from mmtlab.products import product
from mmtlab.vision.pictures import Images

POSITIONS_AT_ONCE = 256  # of logits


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
        weight = self.backbone.output_weight.detach()
        values, gradients = [], []
        with torch.no_grad(), full_precision(weight.device):
            chunks = (states.float().flatten(0, 1).split(POSITIONS_AT_ONCE) for states in (teacher, student))
            for of_teacher, of_student in zip(*chunks, strict=True):
                log_p = product(of_teacher, weight).log_softmax(-1)  # (positions, vocabulary)
                log_q = product(of_student, weight).log_softmax(-1)
                p = log_p.exp()
                values.append((p * (log_p - log_q)).sum(-1))
                gradients.append((log_q.exp() - p) @ weight)
        linear = (student * torch.cat(gradients).view(student.shape)).sum(-1)
        return torch.cat(values).view(linear.shape) + (linear - linear.detach())
