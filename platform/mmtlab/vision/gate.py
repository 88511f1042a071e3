"""ImCo's similarity gate, equations 6 and 7."""

from typing import NamedTuple

from torch import Tensor

from mmtlab.job.settings import Gate


class GateVectors(NamedTuple):
    """Each row's CLIP vectors. An image's is the mean of its unit patches, so one dot product is a mean cosine."""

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
