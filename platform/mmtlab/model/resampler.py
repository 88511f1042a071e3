"""The Perceiver Resampler: a few learnt queries summarise any number of patches."""

import torch
from torch import Tensor, nn

from mmtlab.model.layers import Attention, feed_forward


class ResamplerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads, reads_image=True)
        self.ffn = feed_forward(width, 4 * width)
        self.attention_norm = nn.LayerNorm(width)
        self.ffn_norm = nn.LayerNorm(width)

    def forward(self, latents: Tensor, patches: Tensor) -> Tensor:
        queries = self.attention_norm(latents)
        latents = latents + self.attention(queries, torch.cat([patches, queries], 1))
        return latents + self.ffn(self.ffn_norm(latents))


class Resampler(nn.Module):
    def __init__(self, width: int, heads: int, blocks: int, queries: int) -> None:
        super().__init__()
        self.latents = nn.Parameter(torch.randn(queries, width) * width**-0.5)
        self.blocks = nn.ModuleList(ResamplerBlock(width, heads) for _ in range(blocks))
        self.patch_norm = nn.LayerNorm(width)
        self.norm = nn.LayerNorm(width)

    def forward(self, patches: Tensor) -> Tensor:
        """(batch, patches, width) to (batch, queries, width)."""
        latents = self.latents.expand(len(patches), -1, -1)
        patches = self.patch_norm(patches)
        for block in self.blocks:
            latents = block(latents, patches)
        return self.norm(latents)
