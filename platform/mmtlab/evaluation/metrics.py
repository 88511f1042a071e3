"""Translation metrics. Each score comes with a signature, and none ever stands in for another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from sacrebleu.metrics import BLEU, CHRF, TER

from mmtlab.corpus.text import is_chinese
from mmtlab.errors import InputError, did_you_mean
from mmtlab.evaluation import comet, meteor
from mmtlab.job.settings import Metric

METRICS: tuple[str, ...] = get_args(Metric)


@dataclass(frozen=True)
class Scorer:
    language: str
    tokenized: bool

    @property
    def bleu(self) -> BLEU:
        tokenize = "zh" if is_chinese(self.language) else "none" if self.tokenized else "13a"
        return BLEU(tokenize=tokenize, force=True)

    def require(self, metrics: Sequence[str]) -> None:
        """Refuse, with the fix, any metric that cannot run here."""
        for name in metrics:
            if name not in METRICS:
                raise InputError(f"Unknown metric '{name}'. {did_you_mean(name, METRICS)}")
        if "meteor_nltk" in metrics:
            meteor.wordnet()
        if "meteor_15" in metrics:
            meteor.jar_command(self.language)
        if "comet" in metrics:
            comet.require()

    def __call__(
        self,
        hypotheses: Sequence[str],
        references: Sequence[str],
        metrics: Sequence[str] = ("bleu",),
        sources: Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """Each metric on a scale of 100, BLEU's signature as `signature`, and all as `signatures`."""
        if not all(isinstance(line, str) for line in (*hypotheses, *references)):
            raise InputError("Hypotheses and references must be flat lists of sentences.")
        if len(hypotheses) != len(references) or not references:
            raise InputError(f"There are {len(hypotheses)} hypotheses and {len(references)} references.")
        scored = {name: self._one(name, hypotheses, references, sources) for name in dict.fromkeys(["bleu", *metrics])}
        signatures = {name: signature for name, (_, signature) in scored.items()}
        return {name: score for name, (score, _) in scored.items()} | {
            "signature": signatures["bleu"],
            "signatures": signatures,
        }

    def _one(
        self, name: str, hypotheses: Sequence[str], references: Sequence[str], sources: Sequence[str] | None
    ) -> tuple[float, str]:
        if name == "comet":
            if sources is None:
                raise InputError("COMET needs the source sentences. Give them with --src.")
            return comet.score(sources, hypotheses, references)
        bleu, chinese = self.bleu, is_chinese(self.language)
        if name.startswith("meteor"):
            both = [[bleu.tokenizer(line) for line in lines] for lines in (hypotheses, references)]
            score, signature = (
                meteor.nltk(*both) if name == "meteor_nltk" else meteor.jar(both[0], both[1], self.language)
            )
            return score, f"{signature}|tok:{bleu.tokenizer_signature}"
        # Without these options TER would take each Chinese sentence for one word.
        metric = (
            bleu if name == "bleu" else CHRF() if name == "chrf" else TER(normalized=chinese, asian_support=chinese)
        )
        return metric.corpus_score(hypotheses, [references]).score, str(metric.get_signature())
