"""Other systems' output files, and the references that they are held against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from mmtlab.corpus.forms import in_form
from mmtlab.corpus.text import in_step, read_lines
from mmtlab.errors import InputError
from mmtlab.evaluation.metrics import Scorer
from mmtlab.reports.outputs import Output, ScoredSplit
from mmtlab.runs.results import Translations


class OutputFile(NamedTuple):
    name: str  # files of one name are its seeds
    path: Path


@dataclass(frozen=True)
class Target:
    """The rows that files translate."""

    split: str
    rows: Translations  # without hypotheses
    scorer: Scorer
    source_language: str

    @staticmethod
    def of_run(run: Output, split: str) -> "Target":
        rows = run.splits[split].rows
        bare = Translations(
            ids=rows.ids,
            sources=rows.sources,
            references=rows.references,
            more_references=rows.more_references,
            hypotheses=[],
            probes={},
        )
        return Target(split, bare, run.scorer, run.source_language)

    @staticmethod
    def of_files(
        split: str, references: Sequence[Path], sources: Path | None, scorer: Scorer, source_language: str
    ) -> "Target":
        lines = in_step({path: read_lines(path) for path in (*references, sources) if path})
        first, *more = (scorer.in_form(lines[path]) for path in references)
        if not first:
            raise InputError(f"{references[0]} has no lines.")
        rows = Translations(
            ids=list(range(1, len(first) + 1)),
            sources=in_form(lines[sources], source_language, scorer.tokenized) if sources else [],
            references=first,
            more_references=[list(row) for row in zip(*more, strict=True)] or None,
            hypotheses=[],
            probes={},
        )
        return Target(split, rows, scorer, source_language)

    def read(self, file: OutputFile, seed: int) -> Output:
        references = self.rows.references
        lines = in_step({file.path: read_lines(file.path), "the reference": references})[file.path]
        lines += [""] * (len(references) - len(lines))
        beside = [line for row in self.rows.all_references for line in row]
        rows = self.rows.model_copy(update={"hypotheses": self.scorer.in_form(lines, beside)})
        return Output(file.name, seed, {self.split: ScoredSplit(rows)}, self.scorer, self.source_language)

    def holding(self, run: Output) -> Output:
        """The run with these references in place of its own, which must be among them."""
        split = run.splits[self.split]
        own = [line.split() for line in split.rows.references]
        columns = zip(*self.rows.all_references, strict=True)
        if not any(own == [line.split() for line in column] for column in columns):
            raise InputError(
                f"{run.name} was scored on different rows of '{self.split}' than --ref has. "
                "Give its own references as one --ref, or none at all."
            )
        rows = split.rows.model_copy(update=self.rows.model_dump(include={"references", "more_references"}))
        return replace(run, splits={self.split: replace(split, rows=rows, signatures={})}, protocol=None)
