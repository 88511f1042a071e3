"""fairseq with the standard Transformer-Tiny recipe, driven through its own commands.

fairseq does not import on Python 3.11, so it lives in an environment of its own:

    micromamba create -p DIR -c conda-forge python=3.10 fairseq pip && DIR/bin/pip install subword-nmt ctranslate2
"""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

SPLITS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
RECIPE = """--arch transformer --encoder-layers 4 --decoder-layers 4 --encoder-embed-dim 128
--decoder-embed-dim 128 --encoder-ffn-embed-dim 256 --decoder-ffn-embed-dim 256
--encoder-attention-heads 4 --decoder-attention-heads 4 --share-all-embeddings --dropout 0.3
--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --optimizer adam --adam-betas (0.9,0.98)
--lr 0.005 --lr-scheduler inverse_sqrt --warmup-init-lr 1e-7 --warmup-updates 2000 --max-tokens 4096
--update-freq 2 --patience 10 --keep-last-epochs 10 --log-format json --log-interval 10 --seed 1"""


@dataclass
class Fairseq:
    environment: Path
    folder: Path
    gpu: bool = False

    def call(self, tool: str, *arguments: object) -> str:
        # fairseq's checkpoints are pickles; these are the ones it has just written itself.
        env = {**os.environ, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        command = [str(self.environment / "bin" / tool), *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{tool} failed:\n{done.stderr[-3000:]}")
        return done.stdout + done.stderr

    def prepare(self, multi30k: Path) -> None:
        """Learn 10,000 joint merges and binarise En-De."""
        self.folder.mkdir(parents=True, exist_ok=True)
        tok = multi30k / "data/task1/tok"
        both = "".join((tok / f"train.lc.norm.tok.{lang}").read_text() for lang in ("en", "de"))
        (self.folder / "both").write_text(both)
        self.call("subword-nmt", "learn-bpe", "-s", 10000, "-i", "both", "-o", "codes")
        for split, name in SPLITS.items():
            for lang in ("en", "de"):
                text = tok / f"{name}.lc.norm.tok.{lang}"
                self.call("subword-nmt", "apply-bpe", "-c", "codes", "-i", text, "-o", f"{split}.{lang}")
        prefixes = [word for split in SPLITS for word in (f"--{split}pref", split)]
        self.call("fairseq-preprocess", "-s", "en", "-t", "de", *prefixes, "--joined-dictionary", "--destdir", "bin")

    def train(self, updates: int) -> dict[str, float]:
        """Train, and return the time in its loop, its target tokens and its last validation NLL in bits."""
        device = ["--fp16"] if self.gpu else ["--cpu"]
        log = self.call("fairseq-train", "bin", *RECIPE.split(), "--max-update", updates, *device)
        (self.folder / "train.log").write_text(log)
        records = [json.loads(line[line.index("{") :]) for line in log.splitlines() if '{"epoch"' in line]
        epochs = [record for record in records if "train_wpb" in record]
        ends = [0, *(int(epoch["train_num_updates"]) for epoch in epochs)]
        tokens = sum(float(epoch["train_wpb"]) * (ends[i + 1] - ends[i]) for i, epoch in enumerate(epochs))
        bits = float([record for record in records if "valid_nll_loss" in record][-1]["valid_nll_loss"])
        loop = float(log.rpartition("done training in ")[2].split()[0])
        return {"loop_seconds": loop, "tokens": tokens, "valid_nll_bits": bits}

    def translate(self, split: str) -> list[str]:
        """Beam 5 with the last checkpoint, in the order of the input."""
        device = ["--fp16"] if self.gpu else ["--cpu"]
        options = ["--gen-subset", split, "--beam", 5, "--batch-size", 128, "--remove-bpe", *device]
        log = self.call("fairseq-generate", "bin", "--path", "checkpoints/checkpoint_last.pt", *options)
        found = [line.split("\t") for line in log.splitlines() if line.startswith("H-")]
        return [fields[2] for fields in sorted(found, key=lambda fields: int(fields[0][2:]))]
