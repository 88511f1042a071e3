"""The pre-trained track: a transformers encoder whose fused states are a decoder-only model's prefix."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from mmtlab.hub import finding_weights
from mmtlab.job.languages import language_of
from mmtlab.job.settings import Pretrained
from mmtlab.model.interfaces import Backbone, Memory


class PretrainedVocabulary:
    """Each model's own tokenizer. `save` also keeps its config, which is all that rebuilding it needs."""

    def __init__(self, settings: Pretrained, language: str) -> None:
        self.parts = {}
        for side, name in (("encoder", settings.encoder), ("decoder", settings.decoder)):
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

    def save(self, folder: Path) -> None:
        for side, parts in self.parts.items():
            for part in parts:
                part.save_pretrained(folder / side)


def _model(loader: Any, name: str, weights: bool) -> Any:
    options = {"trust_remote_code": False, "dtype": torch.float32}
    with finding_weights(name):
        if weights:
            return loader.from_pretrained(name, **options)
        return loader.from_config(AutoConfig.from_pretrained(name, trust_remote_code=False), **options)


class PretrainedPair(Backbone):
    def __init__(self, settings: Pretrained, load_weights: bool) -> None:
        super().__init__()
        encoder = _model(AutoModel, settings.encoder, load_weights)
        language_model = _model(AutoModelForCausalLM, settings.decoder, load_weights)
        self.encoder: Any = encoder.get_encoder() if encoder.config.is_encoder_decoder else encoder
        self.decoder: Any = language_model.base_model
        self.head = language_model.get_output_embeddings()
        self.width = encoder.config.hidden_size
        embeddings = self.decoder.get_input_embeddings().weight
        norm = nn.LayerNorm(embeddings.shape[1])
        nn.init.constant_(norm.weight, embeddings.std().item())  # the prefix starts at the scale of tokens
        self.to_decoder = nn.Sequential(nn.Linear(self.width, embeddings.shape[1]), norm)
        for model in (self.encoder, self.decoder):
            if settings.gradient_checkpointing:
                model.activation_checkpointing_enable()
            if settings.lora_rank:
                from peft import LoraConfig, inject_adapter_in_model

                rank = settings.lora_rank
                inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), model)
                self.head.requires_grad_(False)

    @property
    def output_weight(self) -> Tensor:
        return self.head.weight

    def bridge(self, states: Tensor) -> Tensor:
        return self.to_decoder(states)

    def encode(self, source: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(input_ids=source, attention_mask=mask.long()).last_hidden_state

    def decode(self, previous: Tensor, memory: Memory) -> Tensor:
        return PrefixDecoder(self, memory, beams=1).run(previous, keep=False)

    def start(self, memory: Memory, beams: int) -> "PrefixDecoder":
        return PrefixDecoder(self, memory, beams)


class PrefixDecoder:
    def __init__(self, model: PretrainedPair, memory: Memory, beams: int) -> None:
        states, mask = memory.states, memory.mask
        if memory.image is not None:  # these decoders have no cross-attention, so the image joins the prefix
            states = torch.cat([states, memory.image], 1)
            mask = nn.functional.pad(mask, (0, memory.image.shape[1]), value=True)
        self.decoder = model.decoder
        self.cache = None
        self.prefix = model.bridge(states).repeat_interleave(beams, 0)
        self.mask = mask.repeat_interleave(beams, 0)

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

    def select(self, beams: Tensor, sentences: Tensor | None) -> None:
        assert self.cache is not None
        self.cache.reorder_cache(beams)
        self.mask = self.mask[beams]
