"""Tiny translators of the real transformers classes, each with its own tokenizer class and language codes."""

import io
import json
from pathlib import Path

import sentencepiece
import torch
import transformers as hf

from mmtlab.toy.corpus import all_scenes

FAMILIES = ["t5", "marian", "mbart50", "mbart", "m2m100", "nllb"]
BART = {
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "max_position_embeddings": 64,
    "scale_embedding": True,
    "init_std": 0.5,
}


def _pieces(folder: Path) -> tuple[str, list[tuple[str, float]]]:
    """A SentencePiece model of the toy corpus, and its ordinary pieces."""
    model = io.BytesIO()
    sentences = [text for scene in all_scenes() for text in (scene.english, scene.german)]
    sentences += ["translate English to German:"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=model, vocab_size=120, hard_vocab_limit=False, minloglevel=2
    )
    (folder / "pieces.spm").write_bytes(model.getvalue())
    read = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return str(folder / "pieces.spm"), [(read.id_to_piece(i), read.get_score(i)) for i in range(3, len(read))]


def _vocabulary_file(folder: Path, tokens: list[str]) -> str:
    (folder / "pieces.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return str(folder / "pieces.json")


def translator(family: str, folder: Path) -> Path:
    torch.manual_seed(0)
    folder.mkdir(parents=True)
    spm, scored = _pieces(folder)
    pieces = [piece for piece, _ in scored]
    fairseq = ["<s>", "<pad>", "</s>", "<unk>"]
    if family == "t5":
        tokenizer = hf.T5Tokenizer(
            vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *scored, ("<extra_id_0>", 0.0)], extra_ids=1
        )
        task = {"translation_en_to_de": {"prefix": "translate English to German: "}}
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
        config = hf.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, task_specific_params=task, **sizes)
    elif family == "marian":
        tokens = ["</s>", "<unk>", ">>deu<<", ">>eng<<", *pieces, "<pad>"]
        tokenizer = hf.MarianTokenizer(spm, spm, _vocabulary_file(folder, tokens))
        ids = {"eos_token_id": 0, "pad_token_id": len(tokens) - 1, "decoder_start_token_id": len(tokens) - 1}
        config = hf.MarianConfig(vocab_size=len(tokens), forced_eos_token_id=None, **ids, **BART)
    elif family in ("mbart50", "mbart"):
        kind = hf.MBart50Tokenizer if family == "mbart50" else hf.MBartTokenizer
        tokenizer = kind(vocab=[*((token, 0.0) for token in fairseq), *scored])
        start = 2 if family == "mbart50" else None
        config = hf.MBartConfig(
            vocab_size=len(tokenizer), decoder_start_token_id=start, forced_eos_token_id=None, **BART
        )
    elif family == "m2m100":
        tokenizer = hf.M2M100Tokenizer(_vocabulary_file(folder, [*fairseq, *pieces]), spm)
        config = hf.M2M100Config(vocab_size=max(tokenizer.lang_token_to_id.values()) + 1, **BART)
    else:
        characters = sorted({character for piece in pieces for character in piece})
        tokenizer = hf.NllbTokenizer(vocab={token: i for i, token in enumerate([*fairseq, *characters])}, merges=[])
        config = hf.M2M100Config(vocab_size=len(tokenizer), **BART)
    model = hf.AutoModelForSeq2SeqLM.from_config(config)
    if family == "marian":  # the published ones have a bias, and a large one
        model.final_logits_bias.normal_(std=2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
