"""Translation metrics. Each score comes with a signature, and none ever stands in for another."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple, get_args

import numpy as np
from sacrebleu.metrics import BLEU, CHRF, TER

from mmtlab.corpus.forms import composed, detokenize, in_form
from mmtlab.corpus.scripts import lacks_spaces
from mmtlab.errors import InputError, did_you_mean
from mmtlab.evaluation import comet, meteor, sufficient
from mmtlab.job.languages import CHINESE, JAPANESE, KOREAN, canonical, language_of
from mmtlab.job.settings import Metric

METRICS: tuple[str, ...] = get_args(Metric)
TOKENIZERS = ("13a", "intl", "none", "char", "zh", "ja-mecab", "ko-mecab")  # those of sacreBLEU's that download nothing
FROM_STATISTICS = {"bleu": sufficient.bleu_of, "chrf": sufficient.chrf_of, "comet": sufficient.mean_of}

References = Sequence[str | tuple[str, ...]]  # for each row, its reference or a tuple of several


class _Rows(NamedTuple):
    """What a metric reads: composed text, with a tuple of references for each row."""

    hypotheses: list[str]
    references: list[tuple[str, ...]]
    sources: list[str] | None
    source_language: str


@dataclass(frozen=True)
class Scorer:
    """Scores text that is in its form; `in_form` brings a file into it.

    Only COMET reads `sources`, and `source_language` only to detokenise them.
    """

    language: str
    tokenized: bool
    tokenizer: str | None = None

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "language", canonical(self.language))
        except ValueError as error:
            raise InputError(f"{error}.") from None
        if self.tokenizer is not None and self.tokenizer not in TOKENIZERS:
            raise InputError(f"Unknown tokenizer '{self.tokenizer}'. {did_you_mean(self.tokenizer, TOKENIZERS)}")

    @property
    def bleu_tokenizer(self) -> str:
        if self.tokenizer:
            return self.tokenizer
        language = language_of(self.language)
        for scripts, name in ((CHINESE, "zh"), (JAPANESE, "ja-mecab"), (KOREAN, "ko-mecab")):
            if language.script in scripts:
                return name
        if not language.spaced:
            return "char"
        return "none" if self.tokenized else "13a"

    @property
    def bleu(self) -> BLEU:
        return self._bleu(of_sentences=False)

    def require(self, metrics: Sequence[str]) -> None:
        """Refuse, with the fix, any metric that cannot run here."""
        _known(metrics)
        self._bleu(of_sentences=False)
        if "meteor_nltk" in metrics:
            meteor.wordnet()
        if "meteor_15" in metrics:
            meteor.jar_command(self.language)
        if "comet" in metrics:
            comet.require()

    def in_form(self, lines: Sequence[str], beside: Sequence[str] = ()) -> list[str]:
        """One file's lines, raw or tokenised, as this scorer reads them. `beside` may give the references."""
        return in_form(lines, self.language, self.tokenized, beside)

    def __call__(
        self,
        hypotheses: Sequence[str],
        references: References,
        metrics: Sequence[str] = ("bleu",),
        sources: Sequence[str] | None = None,
        source_language: str = "en",
    ) -> dict[str, Any]:
        """Each metric on a scale of 100, BLEU's signature as `signature`, and all as `signatures`."""
        _known(metrics)
        rows = self._rows(hypotheses, references, sources, source_language)
        scores, signatures = {}, {}
        for name in dict.fromkeys(["bleu", *metrics]):
            scores[name], signatures[name] = self._corpus_score(name, rows)
        return {**scores, "signature": signatures["bleu"], "signatures": signatures}

    def statistics(
        self,
        metric: str,
        hypotheses: Sequence[str],
        references: References,
        sources: Sequence[str] | None = None,
        source_language: str = "en",
    ) -> np.ndarray:
        """(rows, k): numbers whose sum over any rows `from_statistics` turns into the score of those rows."""
        _resamplable(metric)
        rows = self._rows(hypotheses, references, sources, source_language)
        if metric == "bleu":
            return sufficient.bleu_statistics(self._bleu(of_sentences=True), rows.hypotheses, rows.references)
        if metric == "chrf":
            return sufficient.chrf_statistics(rows.hypotheses, rows.references)
        return sufficient.mean_statistics(self._comet(rows))

    def from_statistics(self, metric: str, summed: np.ndarray) -> np.ndarray:
        """(..., k) to (...)."""
        _resamplable(metric)
        return FROM_STATISTICS[metric](np.asarray(summed, np.float64))

    def sentence_scores(
        self,
        metric: str,
        hypotheses: Sequence[str],
        references: References,
        sources: Sequence[str] | None = None,
        source_language: str = "en",
    ) -> list[float]:
        """Each row's own score, as `sacrebleu --sentence-level` gives it."""
        _known([metric])
        rows = self._rows(hypotheses, references, sources, source_language)
        if metric == "comet":
            return self._comet(rows)
        if metric.startswith("meteor"):
            return self._meteor(metric, rows).sentences
        scorer, rows = self._sacrebleu(metric, rows, of_sentences=True)
        return [scorer.sentence_score(*row).score for row in zip(rows.hypotheses, rows.references, strict=True)]

    def _rows(
        self, hypotheses: Sequence[str], references: References, sources: Sequence[str] | None, source_language: str
    ) -> _Rows:
        by_row: list[tuple[Any, ...]] = [
            entry if isinstance(entry, tuple) and entry else (entry,) for entry in references
        ]
        lines = [*hypotheses, *(line for entry in by_row for line in entry)]
        if isinstance(hypotheses, str) or isinstance(references, str) or not all(isinstance(x, str) for x in lines):
            raise InputError("Give a list of hypotheses, and for each a reference or a tuple of references.")
        if len(hypotheses) != len(by_row) or not by_row:
            raise InputError(f"There are {len(hypotheses)} hypotheses and {len(by_row)} references.")
        if sources is not None and len(sources) != len(by_row):
            raise InputError(f"There are {len(hypotheses)} hypotheses and {len(sources)} sources.")
        # A blank line among a row's references means that it has fewer.
        written = [tuple(composed([line for line in entry if line.strip()] or [""])) for entry in by_row]
        if not self.tokenizer and language_of(self.language).spaced and lacks_spaces([entry[0] for entry in written]):
            raise InputError(
                f"The references are in a script without spaces, which '{self.language}' is not. "
                "Give their language's code, such as zh, ja or th."
            )
        return _Rows(composed(hypotheses), written, None if sources is None else composed(sources), source_language)

    def _corpus_score(self, metric: str, rows: _Rows) -> tuple[float, str]:
        counts = {len(entry) for entry in rows.references}
        several = "" if counts == {1} else f"|nrefs:{'var' if len(counts) > 1 else max(counts)}"
        if metric == "comet":
            form = "|detok:moses|case:lc" if self.tokenized else ""
            return fmean(self._comet(rows)), comet.signature() + form + several
        if metric.startswith("meteor"):
            scores = self._meteor(metric, rows)
            return scores.corpus, f"{scores.signature}|tok:{self.bleu.tokenizer_signature}{several}"
        scorer, rows = self._sacrebleu(metric, rows, of_sentences=False)
        score = scorer.corpus_score(rows.hypotheses, sufficient.streams(rows.references)).score  # type: ignore[arg-type]
        split = "|split:char" if metric == "ter" and self.bleu_tokenizer == "char" else ""
        return score, f"{scorer.get_signature()}{split}"

    def _bleu(self, of_sentences: bool) -> BLEU:
        try:
            return BLEU(tokenize=self.bleu_tokenizer, force=True, effective_order=of_sentences)
        except RuntimeError:
            raise InputError(f"BLEU's {self.bleu_tokenizer} needs MeCab. Run: pip install 'sacrebleu[ja,ko]'") from None

    def _sacrebleu(self, metric: str, rows: _Rows, of_sentences: bool) -> tuple[BLEU | CHRF | TER, _Rows]:
        """The metric and the rows that it must read. Left alone, TER takes a sentence without spaces for one word."""
        if metric == "bleu":
            return self._bleu(of_sentences), rows
        if metric == "chrf":
            return CHRF(), rows
        if self.bleu_tokenizer == "char":
            return TER(), self._split(rows)
        asian = self.bleu_tokenizer in ("zh", "ja-mecab")
        return TER(normalized=asian, asian_support=asian), rows

    def _split(self, rows: _Rows) -> _Rows:
        """The rows in BLEU's tokens."""
        split = self.bleu.tokenizer
        references = [tuple(map(split, entry)) for entry in rows.references]
        return rows._replace(hypotheses=list(map(split, rows.hypotheses)), references=references)

    def _meteor(self, metric: str, rows: _Rows) -> meteor.Scores:
        rows = self._split(rows)
        if metric == "meteor_nltk":
            return meteor.nltk(rows.hypotheses, rows.references)
        return meteor.jar(rows.hypotheses, rows.references, self.language)

    def _comet(self, rows: _Rows) -> list[float]:
        if rows.sources is None:
            raise InputError("COMET needs the source sentences. Give them with --src.")
        if not self.tokenized:
            return comet.sentence_scores(rows.sources, rows.hypotheses, rows.references)
        return comet.sentence_scores(
            detokenize(rows.sources, rows.source_language),
            detokenize(rows.hypotheses, self.language),
            [tuple(detokenize(entry, self.language)) for entry in rows.references],
        )


def _known(metrics: Sequence[str]) -> None:
    for name in metrics:
        if name not in METRICS:
            raise InputError(f"Unknown metric '{name}'. {did_you_mean(name, METRICS)}")


def _resamplable(metric: str) -> None:
    if metric not in FROM_STATISTICS:
        raise InputError(f"Differences in '{metric}' cannot be tested. Choose from: {', '.join(FROM_STATISTICS)}.")
