"""The from-scratch Transformer."""

import torch
from torch import Tensor, nn

from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.job.settings import Model
from mmtlab.model.interfaces import AfterLayer, Backbone, Memory, Seats, Survivors
from mmtlab.model.kernels import Dropout, TiedEmbedding
from mmtlab.model.layers import DecoderLayer, EncoderLayer, KeysValues, Past
from mmtlab.products import activation_dtype

POSITIONS = 4 * MAX_TOKENS  # a method may add tokens to the longest source


class Transformer(Backbone):
    thread_safe = True
    positions: Tensor

    def __init__(self, shape: Model, sizes: tuple[int, int], joint: bool, decoder_reads_image: bool) -> None:
        super().__init__()
        self.width = shape.width
        self.target_embedding = TiedEmbedding(sizes[1], shape.width)
        self.source_embedding = self.target_embedding if joint else nn.Embedding(sizes[0], shape.width)
        for embedding in (self.source_embedding, self.target_embedding):
            nn.init.normal_(embedding.weight, std=shape.width**-0.5)
        self.encoder = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(shape, decoder_reads_image) for _ in range(shape.decoder_layers))
        self.encoder_norm = nn.LayerNorm(shape.width) if shape.pre_norm else nn.Identity()
        self.decoder_norm = nn.LayerNorm(shape.width) if shape.pre_norm else nn.Identity()
        self.dropout = Dropout(shape.dropout)
        self.token_dropout = Dropout(shape.token_dropout)
        angles = torch.arange(POSITIONS)[:, None] * torch.logspace(0, -4, shape.width // 2)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)

    @property
    def output_weight(self) -> Tensor:
        return self.target_embedding.weight

    def embed_source(self, source: Tensor) -> Tensor:
        return self.source_embedding(source)

    def positioned(self, embedded: Tensor, offset: int = 0) -> Tensor:
        if self.training and self.token_dropout.p:  # the tokens that stay are not scaled up
            embedded = embedded * (self.token_dropout(torch.ones_like(embedded[:, :, :1])) > 0)
        x = self.positions[offset : offset + embedded.shape[1]].add(embedded, alpha=self.width**0.5)
        # Under autocast a CPU's norms keep their input's type, so from here on all states are bf16.
        return self.dropout(x.to(activation_dtype(self.output_weight)) if x.is_cpu else x)

    def encode(self, embedded: Tensor, mask: Tensor, after_layer: AfterLayer | None = None) -> Tensor:
        x = self.positioned(embedded)
        for number, layer in enumerate(self.encoder):
            x = layer(x, mask)
            if after_layer:
                x = after_layer(x, number)
        return self.encoder_norm(x)

    def decode(self, previous: Tensor, memory: Memory) -> Tensor:
        return CachedDecoder(self, memory).run(previous)

    def start(self, memory: Memory) -> "CachedDecoder":
        return CachedDecoder(self, memory)


class CachedDecoder:
    """The decoder with its keys and values: the memory's, projected once, and those of the tokens so far."""

    def __init__(self, model: Transformer, memory: Memory) -> None:
        self.model = model
        self.mask = memory.mask
        self.length = 0
        self.layers = [layer for layer in model.decoder if isinstance(layer, DecoderLayer)]
        self.source: list[KeysValues | None] = [layer.source.project(memory.states) for layer in self.layers]
        self.image = [
            layer.image.project(memory.image) if layer.image and memory.image is not None else None
            for layer in self.layers
        ]
        self.past = [Past() for _ in self.layers]
        self.seats: Seats | None = None  # until a sentence has several beams

    def run(self, tokens: Tensor, searching: bool = False) -> Tensor:
        x = self.model.positioned(self.model.target_embedding(tokens), self.length)
        self.length += tokens.shape[1]
        for layer, source, image, past in zip(self.layers, self.source, self.image, self.past, strict=True):
            x = layer(x, source, self.mask, image, past if searching else None, self.seats)
        return self.model.decoder_norm(x)

    def step(self, tokens: Tensor) -> Tensor:
        return self.run(tokens[:, None], searching=True)[:, 0]

    def select(self, survivors: Survivors) -> None:
        def rows(cache: list[KeysValues | None], index: Tensor) -> list[KeysValues | None]:
            return [pair and (pair[0].index_select(0, index), pair[1].index_select(0, index)) for pair in cache]

        for past in self.past:
            past.parents = survivors.parents
        self.seats = survivors.seats
        if (sentences := survivors.sentences) is not None:
            self.source = rows(self.source, sentences)
            self.image = rows(self.image, sentences)
            self.mask = self.mask[sentences]
