"""Lets any fusion start as the identity, so that training begins from a pre-trained translator's own quality."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mmtlab.model.interfaces import Memory
from mmtlab.model.layers import Attention


class Onset(nn.Module):
    """F + s ⊙ (what the fusion changed), with the learnt vector s at zero.

    A translator's decoder would attend to any further position from the first update on. So the positions that a
    fusion adds, and patches that it hands to the decoder, are instead read by the text, under the same s.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.strength = nn.Parameter(torch.zeros(width))
        self.attention = Attention(width, heads)

    def forward(self, text: Tensor, mask: Tensor, fused: Memory) -> Memory:
        length = text.shape[1]
        states, states_mask = fused.states, fused.mask
        if fused.image is not None:
            states = torch.cat([states, fused.image], 1)
            states_mask = pad(states_mask, (0, fused.image.shape[1]), value=True)
        if states.shape[1] < length:  # it has no position for each word
            change = self.attention(text, states, states_mask)
        else:
            change = states[:, :length] - text
            if states.shape[1] > length:
                change = change + self.attention(text, states[:, length:], states_mask[:, length:])
        return fused._replace(states=text + self.strength * change, mask=mask, image=None)
