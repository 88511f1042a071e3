"""A batch of source sentences with their words' boundaries, for a method that hides words as it trains."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mmtlab.corpus.subwords import WordMarks


class Source(NamedTuple):
    tokens: Tensor  # (batch, length)
    mask: Tensor  # (batch, length), true where there is a token
    starts: Tensor  # (batch, length), true at each word's first token
    continues: Tensor  # (batch, length), true at its other tokens. Punctuation, codes and a task prefix are neither
    mask_token: int  # what `[mask]` in a sentence becomes

    def hiding(self, chosen: Tensor) -> "Source":
        """Each word whose first token is `chosen`, (batch, length), as one mask token. The rest closes up."""
        positions = torch.arange(self.tokens.shape[1], device=self.tokens.device)
        first = (positions * ~self.continues).cummax(1).values  # of each token's word
        hidden = (chosen & self.starts).gather(1, first)
        kept = self.mask & ~(hidden & self.continues)
        order = (~kept).to(torch.uint8).argsort(dim=1, stable=True)
        tokens = self.tokens.masked_fill(hidden, self.mask_token)
        columns = (tokens, kept, self.starts & kept, self.continues & kept)
        tokens, kept, starts, continues = (column.gather(1, order) for column in columns)
        return Source(tokens, kept, starts, continues, self.mask_token)


class Words(nn.Module):
    """Finds the words in token ids, on the device."""

    starts: Tensor
    continues: Tensor

    def __init__(self, marks: WordMarks) -> None:
        super().__init__()
        self.register_buffer("starts", torch.tensor(marks.starts), persistent=False)
        self.register_buffer("continues", torch.tensor(marks.continues), persistent=False)
        self.mask_token = marks.mask_token
        self.prefix = marks.prefix

    def forward(self, tokens: Tensor, mask: Tensor) -> Source:
        in_sentence = mask & (torch.arange(tokens.shape[1], device=tokens.device) >= self.prefix)
        starts = self.starts[tokens] & in_sentence
        return Source(tokens, mask, starts, self.continues[tokens] & in_sentence, self.mask_token)
