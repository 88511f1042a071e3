"""A model of mmtlab's in fairseq and in CTranslate2, so that all three decode with the same weights.

The peers are given sentences that are already split into subwords, each spelt as its id.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from bench import ROOT, Skipped
from fairseq_peer import CHECKPOINT, Fairseq, Output
from mmtlab.cores import usable_cores
from mmtlab.corpus.subwords import Vocabulary
from mmtlab.model.card import Card
from mmtlab.model.folder import load_model
from mmtlab.model.transformer import Transformer

PLAIN_CTRANSLATE2 = ROOT / "benchmarks/plain_ctranslate2.py"
POSITIONS = 1024  # fairseq's default
FAIRSEQ_NAMES = [  # applied in turn
    (r"^(\w+)_norm", r"\1.layer_norm"),
    (r"^(\w+)\.(\d+)", r"\1.layers.\2"),
    (r"around_attention\.norm", "self_attn_layer_norm"),
    (r"around_source\.norm", "encoder_attn_layer_norm"),
    (r"around_ffn\.norm", "final_layer_norm"),
    (r"\.attention\.", ".self_attn."),
    (r"\.source\.", ".encoder_attn."),
    (r"\.(query|key|value)\.", lambda found: f".{found[1][0]}_proj."),
    (r"\.output\.", ".out_proj."),
    (r"ffn\.0", "fc1"),
    (r"ffn\.2", "fc2"),
]
REPLACE_WEIGHTS = """
import sys, torch
checkpoint, weights = torch.load(sys.argv[1]), torch.load("weights.pt")
assert {name for name in checkpoint["model"] if not name.endswith("version")} == set(weights)
checkpoint["model"].update(weights)
del checkpoint["last_optimizer_state"]
torch.save(checkpoint, sys.argv[1])
"""


@dataclass(frozen=True)
class SameWeights:
    fairseq: Fairseq
    vocabulary: Vocabulary

    @staticmethod
    def of(model: Path, fairseq: Fairseq, test: Sequence[str]) -> "SameWeights":
        """fairseq trains a model of the same shape for one update, and then its weights are replaced."""
        card, vocabulary, network = load_model(model)
        if network.fusion or not card.joint or not isinstance(network.backbone, Transformer):
            raise Skipped("The peers take only a text-only Transformer with a joint vocabulary.")
        peers = SameWeights(fairseq, vocabulary)
        tokens = range(1, len(network.backbone.output_weight))
        (fairseq.folder / "dict.txt").write_text("".join(f"{token} 1\n" for token in tokens))
        peers.write("test.en", test)
        peers.write("test.de", test)
        splits = ["--trainpref", "test", "--validpref", "test", "--testpref", "test", "--destdir", "bin"]
        fairseq.call(
            "fairseq-preprocess", "-s", "en", "-t", "de", "--srcdict", "dict.txt", "--joined-dictionary", *splits
        )
        one_update = "--optimizer adam --max-tokens 1024 --max-update 1 --disable-validation --cpu"
        fairseq.call("fairseq-train", "bin", *_architecture(card), *one_update.split())
        torch.save(_fairseq_weights(network.backbone), fairseq.folder / "weights.pt")
        fairseq.call("python", "-c", REPLACE_WEIGHTS, CHECKPOINT)
        return peers

    def write(self, name: str, sentences: Sequence[str]) -> None:
        lines = [" ".join(map(str, ids[:-1])) for ids in self.vocabulary.encode_source(sentences)]
        (self.fairseq.folder / name).write_text("\n".join(lines) + "\n")

    def with_fairseq(self) -> Output:
        return self._spelt(self.fairseq.translate("test"))

    def with_ctranslate2(self, name: str, compute_type: str = "float32") -> Output:
        return self._spelt(self._ctranslate2("file", name, compute_type))

    def ctranslate2_latency(self, name: str) -> float:
        """The median seconds for one sentence, once the model is loaded."""
        return float(self._ctranslate2("singly", name, "float32").lines[0])

    def _ctranslate2(self, work: str, name: str, compute_type: str) -> Output:
        if not (self.fairseq.folder / "ct2").exists():
            self.fairseq.convert_to_ctranslate2()
        device, lanes = ("cuda", 1) if self.fairseq.gpu else ("cpu", usable_cores())
        return self.fairseq.call("python", PLAIN_CTRANSLATE2, work, name, device, lanes, compute_type)

    def _spelt(self, output: Output) -> Output:
        ids = [[int(token) for token in line.split() if token.isdigit()] for line in output.lines]
        return Output(output.seconds, self.vocabulary.decode(ids))


def _architecture(card: Card) -> list[str]:
    """Positions are learnt ones, to hold mmtlab's table: fairseq's own sinusoids start two places later."""
    shape = card.model
    flags = ["--arch=transformer", "--share-all-embeddings"]
    for side, layers in (("encoder", shape.encoder_layers), ("decoder", shape.decoder_layers)):
        flags += [f"--{side}-layers={layers}", f"--{side}-attention-heads={shape.heads}", f"--{side}-learned-pos"]
        flags += [f"--{side}-embed-dim={shape.width}", f"--{side}-ffn-embed-dim={shape.ffn}"]
        flags += [f"--{side}-normalize-before"] if shape.pre_norm else []
    return flags


def _fairseq_weights(model: Transformer) -> dict[str, Tensor]:
    """fairseq's first four tokens are its start, padding, end and unknown. Ours is the end alone."""
    end, others = model.output_weight[:1], model.output_weight[1:]
    embedding = torch.cat([pad(end, (0, 0, 2, 1)), others])
    positions = pad(model.positions[:POSITIONS], (0, 0, 2, 0))
    weights = {"decoder.output_projection.weight": embedding}
    for side in ("encoder", "decoder"):
        weights |= {f"{side}.embed_tokens.weight": embedding, f"{side}.embed_positions.weight": positions}
    for name, tensor in model.state_dict().items():
        if "embedding" not in name:
            for pattern, replacement in FAIRSEQ_NAMES:
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor
    return weights
