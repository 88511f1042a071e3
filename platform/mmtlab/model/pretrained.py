"""ImCo's pre-trained track: a transformers encoder whose fused states are a decoder-only model's prefix."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from mmtlab.corpus.subwords import WordMarks
from mmtlab.errors import InputError
from mmtlab.hub import finding_weights
from mmtlab.job.languages import language_of
from mmtlab.job.settings import Pretrained
from mmtlab.model import published
from mmtlab.model.interfaces import AfterLayer, Backbone, Memory, Survivors


class PretrainedVocabulary:
    """Each model's own tokenizer. `save` also keeps its config, which is all that rebuilding it needs."""

    def __init__(self, settings: Pretrained, language: str, target_language: str) -> None:
        self.settings = settings
        self.languages = language, target_language
        self.parts = {}
        for side, name in settings.parts.items():
            with finding_weights(name):
                loaders = AutoTokenizer, AutoConfig
                self.parts[side] = [loader.from_pretrained(name, trust_remote_code=False) for loader in loaders]
        self.source = self.parts["encoder"][0]
        self.target = self.parts["decoder"][0]
        if hasattr(self.source, "src_lang"):  # mBART spells English en_XX
            prefix = f"{language_of(language).code}_"
            codes = [token for token in self.source.get_added_vocab() if token.startswith(prefix)]
            self.source.src_lang = codes[0] if codes else self.source.src_lang
        self.end = self.target.eos_token_id
        self.start = self.end if self.target.bos_token_id is None else self.target.bos_token_id

    def encode_source(self, sentences: Sequence[str]) -> list[list[int]]:
        encoded = self.source(list(sentences), split_special_tokens=True, verbose=False).input_ids
        return [ids or [self.source.eos_token_id] for ids in encoded]

    def encode_target(self, sentences: Sequence[str]) -> list[list[int]]:
        encoded = self.target(list(sentences), add_special_tokens=False, split_special_tokens=True, verbose=False)
        return [[*ids, self.end] for ids in encoded.input_ids]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return [" ".join(self.target.decode(list(ids), **options).split()) for ids in sequences]

    def word_marks(self) -> WordMarks:
        raise InputError("A method that hides words needs a whole translator. Give pretrained.model.")

    def reversed(self) -> "PretrainedVocabulary":
        return PretrainedVocabulary(self.settings, *self.languages[::-1])

    def save(self, folder: Path) -> None:
        for side, parts in self.parts.items():
            for part in parts:
                part.save_pretrained(folder / side)


class PretrainedPair(Backbone):
    def __init__(self, settings: Pretrained, bases: published.Bases | None) -> None:
        super().__init__()
        encoder, language_model = (
            published.load_published(loader, settings.parts[side], bases[side] if bases else None)
            for loader, side in ((AutoModel, "encoder"), (AutoModelForCausalLM, "decoder"))
        )
        self.encoder: Any = encoder.get_encoder() if encoder.config.is_encoder_decoder else encoder
        self.decoder: Any = language_model.base_model
        self.head = language_model.get_output_embeddings()
        self.width = encoder.config.hidden_size
        self.keeps_base = settings.keeps_base
        embeddings = self.decoder.get_input_embeddings().weight
        norm = nn.LayerNorm(embeddings.shape[1])
        nn.init.constant_(norm.weight, embeddings.std().item())  # the prefix starts at the scale of tokens
        self.to_decoder = nn.Sequential(nn.Linear(self.width, embeddings.shape[1]), norm)
        for model in (self.encoder, self.decoder):
            published.choose_weights(model, settings)
        self.head.requires_grad_(not settings.keeps_base)

    def published(self) -> list[nn.Module]:
        return [self.encoder, self.decoder, self.head] if self.keeps_base else []

    @property
    def output_weight(self) -> Tensor:
        return self.head.weight

    def bridge(self, states: Tensor) -> Tensor:
        return self.to_decoder(states)

    def embed_source(self, source: Tensor) -> Tensor:
        return published.embed_source(self.encoder, source)

    def encode(self, embedded: Tensor, mask: Tensor, after_layer: AfterLayer | None = None) -> Tensor:
        return published.run_encoder(self.encoder, embedded, mask, after_layer)

    def decode(self, previous: Tensor, memory: Memory) -> Tensor:
        return PrefixDecoder(self, memory).run(previous, keep=False)

    def start(self, memory: Memory) -> "PrefixDecoder":
        return PrefixDecoder(self, memory)


class PrefixDecoder:
    def __init__(self, model: PretrainedPair, memory: Memory) -> None:
        states, mask = memory.states, memory.mask
        if memory.image is not None:  # these decoders have no cross-attention, so the image joins the prefix
            states = torch.cat([states, memory.image], 1)
            mask = nn.functional.pad(mask, (0, memory.image.shape[1]), value=True)
        self.decoder = model.decoder
        self.cache = None
        self.prefix = model.bridge(states)
        self.mask = mask

    def run(self, tokens: Tensor, keep: bool) -> Tensor:
        inputs = self.decoder.get_input_embeddings()(tokens)
        if self.cache is None:
            inputs = torch.cat([self.prefix.to(inputs.dtype), inputs], 1)
        self.mask = nn.functional.pad(self.mask, (0, tokens.shape[1]), value=True)
        positions = (self.mask.cumsum(1) - 1)[:, -inputs.shape[1] :]  # padding takes no position
        output = self.decoder(
            inputs_embeds=inputs,
            attention_mask=self.mask.long(),
            position_ids=positions,
            cache=self.cache,
            use_cache=keep,
        )
        self.cache = output.cache
        return output.last_hidden_state[:, -tokens.shape[1] :]

    def step(self, tokens: Tensor) -> Tensor:
        return self.run(tokens[:, None], keep=True)[:, 0]

    def select(self, survivors: Survivors) -> None:
        assert self.cache is not None
        self.cache.reorder_cache(survivors.parents)
        self.mask = self.mask[survivors.parents]
