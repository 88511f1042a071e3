"""A corpus whose nouns have two senses, with ready features as its pictures. A training takes a second or two."""

import json
import random
import shlex
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from mmtlab.cli import app
from mmtlab.toy.corpus import SENSES, all_scenes

JOB = """
method: gated
controls: text_only
data: {corpus: table, train: train.tsv, valid: valid.tsv, test: {new: new.tsv}, source: en, target: de}
vision: {features: {train: train.npy, valid: valid.npy, new: new.npy, mixed: mixed.npy, old: old.npy}}
subwords: {merges: 200}
model: {width: 32, ffn: 64, heads: 2, encoder_layers: 1, decoder_layers: 1, dropout: 0, pre_norm: true}
train: {tokens_per_update: 384, batch_tokens: 384, max_updates: 120, lr: 0.015, warmup: 10, schedule: linear,
  validate_every: 1000, average: 1, cpus: 1}
evaluate: {beam: 1}
tracking: {enabled: false}
"""
WIDTH = 16


def write_job(folder: Path, pictures: str = "telling") -> Path:
    """`pictures` is telling, random, identical, or grey: one picture with a trace of noise on each copy.

    The test set `new` shares no sentence with training, `old` repeats 40 training rows, and `mixed` is both.
    """
    folder.mkdir(parents=True, exist_ok=True)
    scenes, rng = all_scenes(), np.random.default_rng(0)
    sentences = sorted({scene.english for scene in scenes})
    random.Random(0).shuffle(sentences)
    splits = {}
    for split, chosen in {"train": sentences[:60], "valid": sentences[60:65], "new": sentences[65:95]}.items():
        rows = [scene for scene in scenes if scene.english in chosen]
        noise = rng.normal(size=(len(rows), WIDTH))
        senses = np.eye(WIDTH)[[SENSES.index(scene.sense) for scene in rows]]
        kinds = {"telling": 4 * senses + noise / 10, "random": noise, "identical": 1 + 0 * noise}
        features = (kinds | {"grey": 1 + noise / 100})[pictures]
        splits[split] = list(zip(rows, features, strict=True))
        random.Random(0).shuffle(splits[split])
    splits["old"] = splits["train"][:40]
    splits["mixed"] = splits["old"] + splits["new"]
    for split, pairs in splits.items():
        lines = ["source\ttarget", *(f"{scene.english}\t{scene.german}" for scene, _ in pairs)]
        (folder / f"{split}.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        np.save(folder / f"{split}.npy", np.array([vector for _, vector in pairs], np.float32))
    (folder / "job.yaml").write_text(JOB)
    return folder / "job.yaml"


def command(line: str, *more: object) -> str:
    """The stdout of an mmtlab command, run in this process."""
    return CliRunner().invoke(app, [*shlex.split(line), *map(str, more)], catch_exceptions=False).stdout


def command_json(line: str, *more: object) -> dict:
    return json.loads(command(line, *more, "--json"))
