"""Attention and the blocks built from it. A mask is (batch, keys), true where there is a token."""

import torch
from torch import Tensor, nn

from mmtlab.job.settings import Model
from mmtlab.model.compiling import compilable
from mmtlab.model.interfaces import Seats
from mmtlab.model.kernels import Dropout, Linear, attend, attend_once
from mmtlab.products import linear

KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, keys, head width)


class Past:
    """In a search, one layer's keys and values of the tokens so far.

    Positions come first, so that one copy both follows the beams and makes room for the next token.
    """

    def __init__(self) -> None:
        self.seen: Tensor | None = None  # (2, length, rows, heads, head width)
        self.parents: Tensor | None = None  # for each row of the next step, the row that it goes on from

    def extended(self, keys: Tensor, values: Tensor) -> KeysValues:
        """All keys and values, given those of one new position."""
        before = self.seen
        rows, heads, _, width = keys.shape
        self.seen = keys.new_empty(2, 1 if before is None else before.shape[1] + 1, rows, heads, width)
        for side, new in enumerate((keys, values)):
            if before is not None and self.parents is not None:
                torch.index_select(before[side], 1, self.parents, out=self.seen[side, :-1])
            self.seen[side, -1] = new[:, :, 0]
        keys, values = self.seen.permute(0, 2, 3, 1, 4)
        return keys, values


class Attention(nn.Module):
    """Multi-head attention. Set `reads_image` where the first keys are patches, and the report shows its weights."""

    def __init__(self, width: int, heads: int, reads_image: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.reads_image = reads_image
        self.query = Linear(width, width)
        self.key = Linear(width, width)
        self.value = Linear(width, width)
        self.output = Linear(width, width)
        for projection in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(projection.weight, gain=2**-0.5)

    def split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def together(self, x: Tensor, *projections: Linear) -> list[Tensor]:
        """Several projections of x in one product, each split into heads."""
        weight = torch.cat([projection.weight for projection in projections])
        bias = torch.cat([projection.bias for projection in projections])
        parts = linear(x, weight, bias).unflatten(-1, (len(projections), self.heads, -1))
        return [part.transpose(1, 2) for part in parts.unbind(2)]

    def project(self, context: Tensor) -> KeysValues:
        keys, values = self.together(context, self.key, self.value)
        return keys, values

    def join(self, heads: Tensor) -> Tensor:
        return self.output(heads.transpose(1, 2).flatten(2))

    def forward(
        self, x: Tensor, context: Tensor | KeysValues, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        if context is x:
            queries, keys, values = self.together(x, self.query, self.key, self.value)
        else:
            queries = self.split(self.query(x))
            keys, values = self.project(context) if isinstance(context, Tensor) else context
        return self.join(attend(queries, keys, values, mask, causal))

    def causal(self, x: Tensor, past: Past | None) -> Tensor:
        """Self-attention over a whole target, or from one new position to the `past` ones and itself."""
        queries, keys, values = self.together(x, self.query, self.key, self.value)
        if past is None:
            return self.join(attend(queries, keys, values, causal=True))
        return self.join(attend_once(queries, *past.extended(keys, values)))

    def across(self, x: Tensor, context: KeysValues, mask: Tensor | None, seats: Seats | None) -> Tensor:
        """Attention to a memory. A sentence's beams ask as its positions would, so they share one copy of its keys."""
        if seats is None:
            return self(x, context, mask)
        heads = attend(self.split(seats.by_sentence(self.query(x))), *context, mask)
        return self.output(seats.by_row(heads.transpose(1, 2).flatten(2)))

    def weights(self, x: Tensor, context: Tensor | KeysValues) -> Tensor:
        """(batch, keys): the attention that each key gets, averaged over heads and queries."""
        keys = (self.project(context) if isinstance(context, Tensor) else context)[0]
        return (self.split(self.query(x)) @ keys.mT * keys.shape[-1] ** -0.5).softmax(-1).mean((1, 2))


class OneHeadAttention(Attention):
    """Attention with one head over a long context, which is never projected.

    q·(Wc) is (Wᵀq)·c, and a weighted mean of Wc + b is W times the weighted mean of c, plus b. So the key's and the
    value's weights can act on the few queries. The key's bias adds the same to all of a query's scores, so it is idle.
    """

    def __init__(self, width: int, reads_image: bool = False) -> None:
        super().__init__(width, 1, reads_image)

    def forward(
        self, x: Tensor, context: Tensor | KeysValues, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        assert isinstance(context, Tensor)
        queries = self.query(x) @ self.key.weight
        mean = attend(queries[:, None], context[:, None], context[:, None], mask, causal)[:, 0]
        return self.output(self.value(mean))


def feed_forward(width: int, hidden: int, init: str = "xavier") -> nn.Module:
    first = Linear(width, hidden)
    second = Linear(hidden, width)
    if init == "kaiming":
        nn.Linear.reset_parameters(first)
        nn.Linear.reset_parameters(second)
    return nn.Sequential(first, nn.ReLU(), second)


class Residual(nn.Module):
    """Dropout, the residual sum, and a layer norm before or after them."""

    def __init__(self, shape: Model) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.width)
        self.dropout = Dropout(shape.dropout)
        self.pre_norm = shape.pre_norm

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.pre_norm else x

    def forward(self, x: Tensor, branch: Tensor) -> Tensor:
        x = self.dropout(branch, onto=x)
        return x if self.pre_norm else self.norm(x)


class EncoderLayer(nn.Module):
    def __init__(self, shape: Model) -> None:
        super().__init__()
        self.attention = Attention(shape.width, shape.heads)
        self.ffn = feed_forward(shape.width, shape.ffn, shape.ffn_init)
        self.around_attention = Residual(shape)
        self.around_ffn = Residual(shape)

    @compilable
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """The mask's positions give keys and values; any positions after them only ask."""
        y = self.around_attention.enter(x)
        context = y if y.shape[1] == mask.shape[1] else y[:, : mask.shape[1]]
        x = self.around_attention(x, self.attention(y, context, mask))
        return self.around_ffn(x, self.ffn(self.around_ffn.enter(x)))


class DecoderLayer(nn.Module):
    def __init__(self, shape: Model, reads_image: bool) -> None:
        super().__init__()
        self.attention = Attention(shape.width, shape.heads)
        self.source = Attention(shape.width, shape.heads)
        self.image = Attention(shape.width, shape.heads, reads_image=True) if reads_image else None
        self.ffn = feed_forward(shape.width, shape.ffn, shape.ffn_init)
        self.around_attention = Residual(shape)
        self.around_source = Residual(shape)
        self.around_ffn = Residual(shape)

    @compilable
    def forward(
        self,
        x: Tensor,
        source: KeysValues,
        mask: Tensor,
        image: KeysValues | None,
        past: Past | None = None,
        seats: Seats | None = None,
    ) -> Tensor:
        """x is (batch, length, width), or in a search (rows, 1, width) with the keys so far in `past`."""
        x = self.around_attention(x, self.attention.causal(self.around_attention.enter(x), past))
        y = self.around_source.enter(x)
        read = self.source.across(y, source, mask, seats)
        if self.image is not None and image is not None:
            read = read + self.image.across(y, image, None, seats)
        x = self.around_source(x, read)
        return self.around_ffn(x, self.ffn(self.around_ffn.enter(x)))
