"""Run by COMET's own Python: save a tiny model of wmt22-comet-da's class, and print its score for some rows."""

import functools
import json
import sys
from pathlib import Path

import pytorch_lightning
import torch
import yaml
from transformers import AutoTokenizer, XLMRobertaConfig

functools._HashedSeq = tuple  # as in mmtlab.evaluation.comet

from comet.models import RegressionMetric  # noqa: E402

checkpoint = Path(sys.argv[1])
checkpoint.parent.mkdir(parents=True)
encoder = checkpoint.parents[1] / "encoder"
tokenizer = AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
tokenizer.save_pretrained(encoder)
shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
XLMRobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=514, **shape).save_pretrained(encoder)

model = RegressionMetric(pretrained_model=str(encoder), hidden_sizes=[8], load_pretrained_weights=False)
settings = dict(model.hparams)
(checkpoint.parents[1] / "hparams.yaml").write_text(yaml.safe_dump(settings))
saved = {"state_dict": model.state_dict(), "hyper_parameters": settings}
torch.save(saved | {"pytorch-lightning_version": pytorch_lightning.__version__}, checkpoint)
print(model.predict(json.loads(sys.argv[2]), gpus=0, progress_bar=False).system_score)
