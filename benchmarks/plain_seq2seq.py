"""A translator under transformers' own Seq2SeqTrainer and `generate`, with their defaults. Prints one JSON value.

The defaults are batches of 8 sentences in the order that the sampler or the file gives.
"""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

PREFIX = "translate English to German: "
SENTENCES_AT_ONCE = 8  # Seq2SeqTrainer's default for prediction too
LONGEST = 128  # tokens; `generate` would otherwise stop at 20


def train(name: str, table: str) -> dict[str, float]:
    """One epoch over a table of source and target."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    pairs = [line.split("\t") for line in Path(table).read_text(encoding="utf-8").splitlines()[1:]]
    rows = [tokenizer(PREFIX + source, text_target=target) for source, target in pairs]
    with TemporaryDirectory() as folder:
        arguments = Seq2SeqTrainingArguments(folder, num_train_epochs=1, save_strategy="no", report_to=[])
        trainer = Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(tokenizer, model), rows)
        seconds = trainer.train().metrics["train_runtime"]
    return {"tokens": sum(len(row["labels"]) for row in rows), "seconds": seconds}


def translate(name: str, file: str, beam: str) -> dict[str, object]:
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    sources = [PREFIX + line for line in Path(file).read_text(encoding="utf-8").splitlines()]
    lines, started = [], time.perf_counter()
    for start in range(0, len(sources), SENTENCES_AT_ONCE):
        inputs = tokenizer(sources[start : start + SENTENCES_AT_ONCE], padding=True, return_tensors="pt")
        written = model.generate(**inputs.to(model.device), num_beams=int(beam), max_new_tokens=LONGEST)
        lines += tokenizer.batch_decode(written, skip_special_tokens=True)
    return {"lines": lines, "seconds": time.perf_counter() - started}


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = {"train": train, "translate": translate}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result))
