"""ImCo's similarity gate, equations 6 and 7."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from mmtlab.job.settings import Gate

RIVALS = 1024  # the most images that a true one is compared with


class GateVectors(NamedTuple):
    """Each row's vectors. An image's is its unit embedding or its unit patches' mean, so a product is a cosine."""

    real: Tensor
    drawn: Tensor
    text: Tensor

    def cosines(self) -> tuple[Tensor, Tensor]:
        """Equation 6: αa and αs."""
        text = self.text.float()
        return (self.real.float() * text).sum(-1), (self.drawn.float() * text).sum(-1)

    def alpha(self, gate: Gate) -> Tensor:
        """Equation 7: the drawn image's weight."""
        real, drawn = self.cosines()
        return (gate.gamma * (drawn - real - gate.epsilon)).sigmoid()


def telling_apart(share: float) -> str:
    """The mean of `true_over_false`, in words."""
    verdict = " So it measures next to nothing." if share < 0.6 else ""
    return f"The gate scores a sentence's own image above another's {share:.0%} of the time; chance is 50%.{verdict}"


def true_over_false(images: Tensor, text: Tensor, identity: np.ndarray) -> np.ndarray:
    """For each sentence, the share of other rows' images that score under its own. Chance is 0.5.

    `images` and `text` are (rows, width). The result is empty if all rows have one image.
    """
    rivals = np.unique(identity, return_index=True)[1][:RIVALS]
    if len(rivals) < 2:
        return np.empty(0)
    true = (images.float() * text.float()).sum(-1, keepdim=True)  # (rows, 1)
    false = text.float() @ images[rivals.tolist()].float().T  # (rows, rivals)
    wins = ((true - false).round(decimals=6).sign().numpy() + 1) / 2  # a tie is half a win
    return np.average(wins, axis=1, weights=identity[:, None] != identity[rivals])
