"""One trained model's translations, or one file's, with their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import sacrebleu

from mmtlab.evaluation.distribution import Distribution
from mmtlab.evaluation.metrics import METRICS, Scorer
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.results import Results, Search, Translations


@dataclass(frozen=True)
class ScoredSplit:
    rows: Translations
    scores: Mapping[str, float] = field(default_factory=dict)
    signatures: Mapping[str, str] = field(default_factory=dict)  # of the scores that hold for these references
    probes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # probe -> metric
    diagnostics: Mapping[str, Distribution] = field(default_factory=dict)


@dataclass(frozen=True)
class Output:
    name: str
    seed: int
    splits: Mapping[str, ScoredSplit]
    scorer: Scorer
    source_language: str
    # A file has none of these.
    folder: RunFolder | None = None
    results: Results | None = None  # the newest of the evaluations that the splits come from
    controls: Mapping[str, str] = field(default_factory=dict)  # the settings_id that each matched control has
    protocol: str | None = None

    @property
    def settings_id(self) -> str:
        return self.results.settings_id if self.results else f"file {self.name}"

    @property
    def search(self) -> Search | None:
        return self.results.search if self.results else None


def read_output(folder: RunFolder, name: str, evaluations: Sequence[Results]) -> Output | None:
    """Each split from the first of these evaluations that has it. None if their files are lost."""
    splits: dict[str, ScoredSplit] = {}
    for results in evaluations:
        for split, scores in results.scores.items():
            if split not in splits and (rows := folder.evaluation(results.evaluation).translations(split)):
                probes, diagnostics = results.probes.get(split, {}), results.diagnostics.get(split, {})
                splits[split] = ScoredSplit(rows, scores.metrics, scores.signatures, probes, diagnostics)
    if not splits:
        return None
    newest = evaluations[0]
    return Output(
        name=name,
        seed=newest.seed,
        splits=splits,
        scorer=Scorer(**newest.scorer.plain()),
        source_language=newest.settings["data"]["source"],
        folder=folder,
        results=newest,
        controls=newest.controls,
        protocol=newest.protocol,
    )


def scored(output: Output, metrics: Sequence[str]) -> Output:
    """With these metrics too. Stored scores are kept, unless they rest on another tokeniser or sacreBLEU."""
    return replace(output, splits={name: _scored(output, split, metrics) for name, split in output.splits.items()})


def _scored(output: Output, split: ScoredSplit, metrics: Sequence[str]) -> ScoredSplit:
    scorer, rows = output.scorer, split.rows
    marks = {f"tok:{scorer.bleu.tokenizer_signature}", f"version:{sacrebleu.__version__}"}
    is_current = marks <= set(split.signatures.get("bleu", "").split("|"))
    known = {name: signature for name, signature in split.signatures.items() if is_current or name == "comet"}
    missing = [name for name in ("bleu", *split.scores, *metrics) if name in METRICS and name not in known]
    if not missing:
        return split
    scorer.require(missing)
    found = scorer(rows.hypotheses, rows.all_references, missing, rows.sources or None, output.source_language)
    probes = dict(split.probes)
    if not is_current:
        for probe, permutations in rows.probes.items():
            bleu = fmean(scorer(lines, rows.all_references)["bleu"] for lines in permutations)
            probes[probe] = {**probes.get(probe, {}), "bleu": bleu}
    scores = {**split.scores, **{name: found[name] for name in missing}}
    return replace(split, scores=scores, signatures={**known, **found["signatures"]}, probes=probes)
