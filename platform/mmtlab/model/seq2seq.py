"""A pre-trained translator: any encoder-decoder of transformers, such as T5, Marian, mBART, M2M100 or NLLB."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoModelForSeq2SeqLM, DynamicCache, EncoderDecoderCache

from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.job.settings import Pretrained
from mmtlab.model import published
from mmtlab.model.interfaces import AfterLayer, Backbone, Memory, Survivors

BIAS_COLUMNS = 8  # one carries the bias, and the others keep the products' width aligned


class Seq2Seq(Backbone):
    def __init__(self, settings: Pretrained, bases: published.Bases | None, opening: int | None) -> None:
        """`opening` is the token that the decoder reads before the target's language code, if it has one."""
        super().__init__()
        assert settings.model
        self.model = published.load_published(AutoModelForSeq2SeqLM, settings.model, bases and bases["model"] or None)
        published.choose_weights(self.model, settings)
        config = self.model.config
        self.keeps_base = settings.keeps_base
        self.opening = opening
        self.width = self.model.get_input_embeddings().embedding_dim
        self.longest = min(MAX_TOKENS, getattr(config, "max_position_embeddings", MAX_TOKENS + 1) - 1)
        scales = getattr(config, "scale_decoder_outputs", config.model_type == "umt5" and config.tie_word_embeddings)
        self.output_scale = self.width**-0.5 if scales else 1.0
        self.has_bias = config.model_type == "marian"  # BART's kin also have such a buffer, which stays at zero

    @property
    def output_weight(self) -> Tensor:
        """A bias on the logits is one more column, which a constant 1 in the states picks up."""
        weight = self.model.get_output_embeddings().weight
        if not self.has_bias:
            return weight
        return torch.cat([weight, pad(self.model.final_logits_bias.T, (0, BIAS_COLUMNS - 1))], 1)

    def published(self) -> list[torch.nn.Module]:
        return [self.model] if self.keeps_base else []

    def bridge(self, states: Tensor) -> Tensor:
        return pad(states, (0, BIAS_COLUMNS)) if self.has_bias else states

    def as_pretrained(self) -> AbstractContextManager[None]:
        return published.without_adapters(self.model) if self.keeps_base else super().as_pretrained()

    def embed_source(self, source: Tensor) -> Tensor:
        return published.embed_source(self.model.get_encoder(), source)

    def encode(self, embedded: Tensor, mask: Tensor, after_layer: AfterLayer | None = None) -> Tensor:
        return published.run_encoder(self.model.get_encoder(), embedded, mask, after_layer)

    def decode(self, previous: Tensor, memory: Memory) -> Tensor:
        return self.run_decoder(previous, memory.states, memory.mask, cache=None)

    def start(self, memory: Memory) -> "CachedSeq2Seq":
        return CachedSeq2Seq(self, memory)

    def run_decoder(self, tokens: Tensor, states: Tensor, mask: Tensor, cache: Any) -> Tensor:
        """The states after `tokens`, ready for `output_weight`."""
        opens = self.opening is not None and not (cache is not None and cache.get_seq_length())
        output = self.model.get_decoder()(
            input_ids=pad(tokens, (1, 0), value=self.opening) if opens else tokens,
            encoder_hidden_states=states,
            encoder_attention_mask=mask.long(),
            cache=cache,
            use_cache=cache is not None,
        )
        last = output.last_hidden_state[:, -tokens.shape[1] :] * self.output_scale
        return pad(last, (0, BIAS_COLUMNS), value=1) if self.has_bias else last


class CachedSeq2Seq:
    """A sentence's beams share the source's keys, so those are projected once, and moved only when beams end."""

    def __init__(self, backbone: Seq2Seq, memory: Memory) -> None:
        self.backbone = backbone
        self.states = memory.states
        self.mask = memory.mask
        self.sentences = torch.arange(len(memory.mask), device=memory.mask.device)  # (rows,): whose beams they are
        self.cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

    def step(self, tokens: Tensor) -> Tensor:
        return self.backbone.run_decoder(tokens[:, None], self.states, self.mask, self.cache)[:, 0]

    def select(self, survivors: Survivors) -> None:
        parents = survivors.parents
        self.cache.self_attention_cache.reorder_cache(parents)
        if torch.equal(self.sentences[parents], self.sentences):
            return
        self.cache.cross_attention_cache.reorder_cache(parents)
        self.sentences = self.sentences[parents]
        self.mask = self.mask[parents]
        self.states = self.states[:1].expand(len(parents), -1, -1)  # with the keys cached, only their shape is read
