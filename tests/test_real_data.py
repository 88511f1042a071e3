"""Real corpora, and real weights from the hub."""

import json
from pathlib import Path

import pytest
import torch
from sacrebleu.metrics import BLEU

from helpers import CPU, ROOT, run_inline
from mmtlab.corpus.text import read_lines
from mmtlab.vision.encoders import load_encoder

BRIEF = [
    "seed=1",
    "model={width: 32, ffn: 32, encoder_layers: 1, decoder_layers: 1, dropout: 0}",
    "subwords.merges=300",
    "evaluate.beam=1",
]
BRIEF += ["train={max_updates: 150, tokens_per_update: 512, warmup: 20, validate_every: 150}"]


def test_3am_trains_and_is_scored_as_chinese(data, tmp_path):
    overrides = [f"data.root={data}/3AM", "data.only_tests=[]", "model.pre_norm=true"]
    overrides += ["train={max_updates: 700, validate_every: 700, lr: 0.01, schedule: linear}"]
    run = run_inline(ROOT / "jobs/corpora/3am.yaml", *BRIEF, *overrides, workspace=tmp_path)["runs"][0]
    lines, references = read_lines(Path(run["translations"]["valid"])), read_lines(data / "3AM/data/val.zh")
    assert run["valid_nll"] < 5.6 and sum(line.endswith("。") for line in lines) > 500  # unigrams alone give 6.1
    assert run["scores"]["valid"]["bleu"] == pytest.approx(
        BLEU(tokenize="zh").corpus_score(lines, [references]).score, rel=0.01
    )
    assert "tok:zh" in run["scores"]["valid"]["signature"]


def test_text_alone_gets_half_of_commute(data, tmp_path):
    overrides = [
        f"data.root={data}/multi30k",
        f"data.test.commute={{corpus: commute, root: '{data}/CoMMuTE'}}",
        "data.only_tests=commute",
    ]
    run = run_inline(ROOT / "jobs/multi30k/en_de.yaml", *BRIEF, *overrides, workspace=tmp_path)["runs"][0]
    assert run["scores"]["commute"]["contrastive_accuracy"] == 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("google/vit-base-patch16-224", (196, 768)),
        ("google/siglip-base-patch16-224", (196, 768)),
        ("facebook/dinov2-small", (256, 384)),
        ("facebook/detr-resnet-50", (100, 256)),
        ("microsoft/resnet-50", (49, 2048)),
    ],
)
def test_real_encoders_on_real_photographs(data, name, shape):
    from PIL import Image, ImageOps

    photographs = sorted((data / "flickr30k-images").iterdir())[:4]
    features = load_encoder(name, CPU).images(
        [*photographs, ImageOps.mirror(Image.open(photographs[2]))], ["patches", "embedding"]
    )
    assert features["patches"].shape[1:] == shape
    pooled = features["embedding"][:, 0].float()
    assert torch.cosine_similarity(pooled[:4], pooled[4:]).argmax() == 2  # a mirrored photograph is nearest to itself


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/siglip-base-patch16-224", "microsoft/resnet-50"])
def test_tuning_for_the_cpu_keeps_real_features_within_cosine_0_999(data, name, monkeypatch):
    photographs = sorted((data / "flickr30k-images").iterdir())[:8]
    tuned = load_encoder(name, CPU).images(photographs, ["patches", "embedding"])
    monkeypatch.setattr("mmtlab.vision.encoders.tune_for_cpu", lambda model, family: None)
    for kind, plain in load_encoder(name, CPU).images(photographs, list(tuned)).items():
        assert torch.cosine_similarity(tuned[kind].flatten(1).float(), plain.flatten(1).float()).min() > 0.999


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_t5_into_smollm_learns_multi30k_and_decodes_freely(data, tmp_path):
    for split, name, count in (("train", "train", 800), ("valid", "val", 16)):
        for language in ("en", "de"):
            (tmp_path / f"{split}.{language}").write_text(
                "\n".join(read_lines(data / f"multi30k/data/task1/raw/{name}.{language}.gz")[:count])
            )
    (tmp_path / "job.yaml").write_text("""
data: {corpus: parallel, source: en, target: de,
  train: {source: train.en, target: train.de}, valid: {source: valid.en, target: valid.de}}
pretrained: {encoder: google-t5/t5-small, decoder: HuggingFaceTB/SmolLM2-135M-Instruct, lora_rank: 8}
train: {batch_sentences: 8, tokens_per_update: 512, max_updates: 90, lr: 2e-3, warmup: 5,
  schedule: linear, validate_every: 15, average: 1}
evaluate: {beam: 2}
""")
    run = run_inline(tmp_path / "job.yaml")["runs"][0]
    nll = [
        record["valid_nll"]
        for record in json.loads(Path(run["dir"], "training.json").read_text())["history"]
        if "valid_nll" in record
    ]
    lines = read_lines(Path(run["translations"]["valid"]))
    print(nll, run["scores"]["valid"], *lines, sep="\n")
    assert nll[-1] < nll[0] - 0.3 and sum(line.startswith("Ein") for line in lines) >= 8 and len(set(lines)) > 4
