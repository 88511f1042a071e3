"""Three methods from PyTorch's stock layers, with as many weights as mmtlab's and none of its model code."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from features import feature_shape
from mmtlab.job.settings import Fusion, Job, Model


class Fused(NamedTuple):
    states: Tensor  # (batch, length, width)
    padding: Tensor  # (batch, length)
    summary: Tensor | None = None  # (batch, width)
    patches: list[Tensor] | None = None  # of the real and the drawn image, each (batch, patches, width)


class Attention(nn.MultiheadAttention):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, batch_first=True)

    def read(self, queries: Tensor, context: Tensor) -> Tensor:
        return self(queries, context, context, need_weights=False)[0]


def projection(image_width: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(image_width, width), nn.LayerNorm(width), nn.Dropout(dropout))


class Selective(nn.Module):
    def __init__(self, shape: Model, image_width: int, settings: Fusion) -> None:
        super().__init__()
        self.project = projection(image_width, shape.width, shape.dropout)
        self.attention = Attention(shape.width, 1)
        self.gate = nn.Linear(2 * shape.width, shape.width)

    def forward(self, text: Tensor, padding: Tensor, images: list[Tensor]) -> Fused:
        attended = self.attention.read(text, self.project(images[0]))
        gate = self.gate(torch.cat([attended, text], -1)).sigmoid()
        return Fused((1 - gate) * text + gate * attended, padding)


class Easy2Hard(nn.Module):
    def __init__(self, shape: Model, image_width: int, settings: Fusion) -> None:
        super().__init__()
        hidden = nn.ReLU(), nn.Linear(shape.width, shape.width)
        self.project = nn.Sequential(projection(image_width, shape.width, shape.dropout), *hidden)
        self.attention = Attention(shape.width, shape.heads)
        self.gate = nn.Linear(2 * shape.width, shape.width)

    def forward(self, text: Tensor, padding: Tensor, images: list[Tensor]) -> Fused:
        aligned = self.attention.read(text, self.project(images[0]))
        gate = self.gate(torch.cat([text, aligned], -1)).sigmoid()
        return Fused(torch.cat([text, gate * aligned], 1), padding.repeat(1, 2))


class ResamplerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width, 8)
        self.ffn = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, latents: Tensor, patches: Tensor) -> Tensor:
        queries = self.norm(latents)
        latents = latents + self.attention.read(queries, torch.cat([patches, queries], 1))
        return latents + self.ffn(latents)


class ImCo(nn.Module):
    def __init__(self, shape: Model, image_width: int, settings: Fusion) -> None:
        super().__init__()
        width = settings.width
        self.project = projection(image_width, width, 0)
        self.latents = nn.Parameter(torch.randn(settings.queries, width) * width**-0.5)
        self.patch_norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(ResamplerBlock(width) for _ in range(settings.blocks))
        self.to_text = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, shape.width))
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, text: Tensor, padding: Tensor, images: list[Tensor]) -> Fused:
        real, drawn = map(self.project, images)
        mixed = self.patch_norm(torch.lerp(real, drawn, 0.5))
        latents = self.latents.expand(len(text), -1, -1)
        for block in self.blocks:
            latents = block(latents, mixed)
        latents = self.to_text(latents)
        joined = torch.cat([text, self.dropout(latents)], 1)
        return Fused(joined, nn.functional.pad(padding, (0, latents.shape[1])), latents.mean(1), [real, drawn])


FUSIONS = {"selective": Selective, "easy2hard": Easy2Hard, "imco": ImCo}


class PlainNetwork(nn.Module):
    def __init__(self, job: Job, vocabulary_sizes: tuple[int, int]) -> None:
        super().__init__()
        shape = job.model
        source_size, target_size = vocabulary_sizes
        self.scale = shape.width**0.5
        self.target_embedding = nn.Embedding(target_size, shape.width)
        self.source_embedding = self.target_embedding if job.subwords.joint else nn.Embedding(source_size, shape.width)
        for embedding in (self.source_embedding, self.target_embedding):
            nn.init.normal_(embedding.weight, std=1 / self.scale)
        angles = torch.outer(torch.arange(1024), torch.logspace(0, -4, shape.width // 2))
        self.positions = nn.Buffer(torch.cat([angles.sin(), angles.cos()], 1))
        self.dropout = nn.Dropout(shape.dropout)
        self.encoder = nn.ModuleList(_layer(nn.TransformerEncoderLayer, shape) for _ in range(shape.encoder_layers))
        self.decoder = nn.ModuleList(_layer(nn.TransformerDecoderLayer, shape) for _ in range(shape.decoder_layers))
        _, image_width = feature_shape(job.vision)
        self.fusion = FUSIONS[job.fusion.module](shape, image_width, job.fusion)

    def embed(self, embedding: nn.Embedding, tokens: Tensor) -> Tensor:
        return self.dropout(self.scale * embedding(tokens) + self.positions[: tokens.shape[1]])

    def encode(self, source: Tensor, padding: Tensor) -> Tensor:
        states = self.embed(self.source_embedding, source)
        for layer in self.encoder:
            states = layer(states, src_key_padding_mask=padding)
        return states

    def decode(self, previous: Tensor, memory: Fused) -> Tensor:
        states = self.embed(self.target_embedding, previous)
        future = nn.Transformer.generate_square_subsequent_mask(previous.shape[1], previous.device)
        for layer in self.decoder:
            states = layer(states, memory.states, future, memory_key_padding_mask=memory.padding, tgt_is_causal=True)
        return states


def _layer(kind: type[nn.Module], shape: Model) -> nn.Module:
    """With dropout on the residual branches alone, as in mmtlab and fairseq."""
    layer = kind(shape.width, shape.heads, shape.ffn, dropout=0.0, batch_first=True)
    for name, module in layer.named_children():
        if name in ("dropout1", "dropout2", "dropout3"):
            module.p = shape.dropout
    return layer
