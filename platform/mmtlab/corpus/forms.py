"""A text's form: raw, or lower-cased and Moses-tokenised as the papers have it."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import regex

from mmtlab.job.languages import language_of

# Raw French sets ! ? : and ; apart too, so only full stops, commas and Moses's escapes tell.
SIGN_OF_TOKENS = regex.compile(r" [.,。，、।،۔](?: |$)|&(?:apos|quot|amp|lt|gt|#91|#93|#124);")
ATTACHED_PUNCTUATION = regex.compile(r"\S[\p{P}\p{S}]|[\p{P}\p{S}]\S")
SAMPLE = 1000


def composed(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def in_form(lines: Sequence[str], language: str, tokenized: bool, beside: Sequence[str] = ()) -> list[str]:
    """The lines of one file, composed, and tokenised if that is asked for and they are raw.

    The file is judged as a whole, and a tokenised one is not touched, since Moses would escape its escapes.
    It only loses its capitals if the text that it is used `beside` has none.
    """
    lines = composed(lines)
    if not tokenized:
        return lines
    sample = lines[:: len(lines) // SAMPLE + 1]
    others = [line for line in sample if not SIGN_OF_TOKENS.search(line)]
    seem_tokenized = len(sample) - len(others)
    doubtful = [line.lower() for line in others if ATTACHED_PUNCTUATION.search(line)]
    if len(doubtful) > seem_tokenized:
        seem_raw = sum(
            ours.split() != line.split() for ours, line in zip(tokenize(doubtful, language), doubtful, strict=True)
        )
        if seem_raw > seem_tokenized:
            return tokenize(lines, language)
    keeps_capitals = any(line != line.lower() for line in beside) if beside else seem_tokenized > 0
    return lines if keeps_capitals else composed([line.lower() for line in lines])


def tokenize(sentences: Sequence[str], language: str) -> list[str]:
    """Raw text as Multi30k's `lc.norm.tok` files have it."""
    moses = _moses(language_of(language).code)
    normalized = [moses.normalizer.normalize(line.lower()) for line in sentences]
    return composed([moses.tokenizer.tokenize(line, return_str=True) for line in normalized])


def detokenize(sentences: Sequence[str], language: str) -> list[str]:
    moses = _moses(language_of(language).code)
    return [moses.detokenizer.detokenize(line.split()) for line in sentences]


class _Moses(NamedTuple):
    normalizer: Any
    tokenizer: Any
    detokenizer: Any


@cache
def _moses(code: str) -> _Moses:
    from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

    return _Moses(MosesPunctNormalizer(code), MosesTokenizer(code), MosesDetokenizer(code))
