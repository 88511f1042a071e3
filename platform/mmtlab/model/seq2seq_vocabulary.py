"""A pre-trained translator's tokenizer, set up for one direction by its family's convention."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer

from mmtlab.corpus.masking import MASK
from mmtlab.corpus.subwords import WordMarks
from mmtlab.errors import InputError
from mmtlab.hub import finding_weights
from mmtlab.job.languages import language_of, nearest
from mmtlab.job.settings import Pretrained

T5_FAMILY = ("t5", "mt5", "umt5")
MASK_TOKENS = ("<extra_id_0>", "▁<extra_id_0>", "<mask>")  # those that pre-training hid words with
LANGUAGE_CODE = re.compile(r"__([a-z]{2,3})__|([a-z]{2}_[A-Z]{2})|([a-z]{3}_[A-Z][a-z]{3})")  # M2M100, mBART, NLLB
TARGET_TAG = re.compile(r">>([a-z]{2,3}(?:_[A-Za-z]+)?)<<|▁?<2([a-z]{2,3}(?:_[A-Za-z]+)?)>")  # Marian, MADLAD


class Seq2SeqVocabulary:
    """`save` also keeps the model's config. The target's language code, where there is one, is `start`."""

    def __init__(self, settings: Pretrained, source: str, target: str) -> None:
        assert settings.model
        self.settings = settings
        self.languages = source, target
        options = {"trust_remote_code": False, "revision": settings.revision}
        with finding_weights(settings.model):
            self.config = AutoConfig.from_pretrained(settings.model, **options)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(settings.model, **options)
        if not self.config.is_encoder_decoder:
            raise InputError(
                f"pretrained.model '{settings.model}' is not an encoder-decoder. "
                "To join two models, give pretrained.encoder and pretrained.decoder."
            )
        self.ids: dict[str, int] = self.tokenizer.get_vocab()
        self.end = self.tokenizer.eos_token_id
        self.mask_token = next(
            (self.ids[mask] for mask in MASK_TOKENS if mask in self.ids), self.tokenizer.unk_token_id
        )
        self.start = self.config.decoder_start_token_id
        self.opening: int | None = None  # the token that the decoder reads before `start`
        has_codes = hasattr(self.tokenizer, "src_lang") and self._tagged(LANGUAGE_CODE)
        if has_codes:
            self.tokenizer.src_lang = self._code(source, settings.source_code, "source_code").strip("_")
        self.before, self.after = self._around_a_sentence()
        if has_codes:
            self.start = self.ids[self._code(target, settings.target_code, "target_code")]
            # Where the code follows the source, as in the first mBART, the decoder starts with it.
            self.opening = self.end if self.before else None
        self.before += self._task_prefix()

    def encode_source(self, sentences: Sequence[str]) -> list[list[int]]:
        parts = [[part.strip() for part in sentence.split(MASK)] for sentence in sentences]
        pieces = iter(self._ids(text=[part for each in parts for part in each]))
        encoded = []
        for each in parts:
            ids = [token for _ in each for token in (*next(pieces), self.mask_token)][:-1]
            encoded.append([*self.before, *ids, *self.after])
        return encoded

    def encode_target(self, sentences: Sequence[str]) -> list[list[int]]:
        side = "text_target" if self.config.model_type == "marian" else "text"  # it has subwords for each side
        return [[*ids, self.end] for ids in self._ids(**{side: list(sentences)})]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return [" ".join(self.tokenizer.decode(list(ids), skip_special_tokens=True).split()) for ids in sequences]

    def word_marks(self) -> WordMarks:
        special = {*self.tokenizer.all_special_tokens, *self._tagged(LANGUAGE_CODE).values()}
        spellings = [""] * max(self.config.vocab_size, max(self.ids.values()) + 1)
        for spelling, token in self.ids.items():
            spellings[token] = "" if spelling in special else spelling
        return WordMarks.of(spellings, "▁" if "▁" in self.ids else "Ġ", self.mask_token, len(self.before))

    def reversed(self) -> Seq2SeqVocabulary:
        settings = self.settings
        if settings.prefix is not None:
            raise InputError("pretrained.prefix serves one direction, so no corpus can be reversed with it.")
        swapped = settings.model_copy(update={"source_code": settings.target_code, "target_code": settings.source_code})
        return Seq2SeqVocabulary(swapped, *self.languages[::-1])

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder / "translator")
        self.config.save_pretrained(folder / "translator")

    def _ids(self, **text: list[str]) -> list[list[int]]:
        """Users' text stays text: nothing in it is taken for a special token."""
        if not any(text.values()):
            return []
        return self.tokenizer(**text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids

    def _around_a_sentence(self) -> tuple[list[int], list[int]]:
        """The special tokens that the tokenizer puts before a source, and after it."""
        whole, inner = self.tokenizer("a").input_ids, self._ids(text=["a"])[0]
        place = whole.index(inner[0])
        return whole[:place], whole[place + len(inner) :]

    def _tagged(self, pattern: re.Pattern[str]) -> dict[str, str]:
        """The tokens of this form, by the language that each names."""
        tokens = (*self.ids, *getattr(self.tokenizer, "lang_token_to_id", ()))
        return {found[found.lastindex or 0]: token for token in tokens if (found := pattern.fullmatch(token))}

    def _code(self, language: str, given: str | None, setting: str) -> str:
        codes = self._tagged(LANGUAGE_CODE)
        self.ids |= {token: self.tokenizer.convert_tokens_to_ids(token) for token in codes.values()}
        chosen = given or nearest(language, codes)
        if chosen not in codes:
            raise InputError(
                f"'{self.settings.model}' has no language '{given or language}'. Set pretrained.{setting} "
                f"to one of its codes, such as {', '.join(sorted(codes)[:4])}."
            )
        return codes[chosen]

    def _task_prefix(self) -> list[int]:
        """The tokens that tell a model without language codes what to do."""
        source, target = self.languages
        tags = self._tagged(TARGET_TAG)
        prefix = self.settings.prefix
        if prefix is None and (tag := nearest(target, tags)):
            prefix = tags[tag]
        elif prefix is None and tags:
            raise InputError(f"'{self.settings.model}' has no tag for '{target}'. Give one as pretrained.prefix.")
        elif prefix is None and self.config.model_type in T5_FAMILY:
            task = f"translation_{language_of(source).code}_to_{language_of(target).code}"
            known = (getattr(self.config, "task_specific_params", None) or {}).get(task, {})
            prefix = known.get("prefix", f"translate {_name(source)} to {_name(target)}:")
        elif prefix is None:
            self._require_direction()
            return []
        return [self.ids[prefix]] if prefix in tags.values() else self._ids(text=[prefix.strip()])[0]

    def _require_direction(self) -> None:
        """A Marian model for one pair writes its own target language, whatever the job says."""
        own = [getattr(self.tokenizer, side, None) for side in ("source_lang", "target_lang")]
        wanted = [language_of(language).code for language in self.languages]
        if self.config.model_type == "marian" and own == wanted[::-1] != wanted:
            raise InputError(
                f"'{self.settings.model}' translates {own[0]} into {own[1]}, not {wanted[0]} into {wanted[1]}. "
                "Take the model for that direction, or set pretrained.prefix to '' to retrain this one."
            )


def _name(language: str) -> str:
    """As T5's own tasks spell it. Any other language goes by its code, which fine-tuning teaches just as well."""
    code = language_of(language).code
    return {"en": "English", "de": "German", "fr": "French", "ro": "Romanian"}.get(code, code)
