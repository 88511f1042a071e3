"""Which of its evaluations each run is compared by."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mmtlab.reports.outputs import Output, read_output
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.results import Results, Scoring, Search

Decoding = tuple[Search, Scoring]


class Chosen(NamedTuple):
    outputs: dict[RunFolder, Output]
    notes: list[str]


def choose(names: Mapping[RunFolder, str]) -> Chosen:
    """Evaluated runs, each with all the splits that it has under one search and scoring.

    A method, its controls and their seeds take the latest that they all have. Failing that, each takes its own.
    """
    evaluations = {folder: found for folder in names if (found := folder.all_results())}
    outputs, notes = {}, []
    for family in _families(evaluations):
        shared = _shared([evaluations[folder] for folder in family])
        for folder in family:
            latest = _decoding(evaluations[folder][0])
            decoding = shared or latest
            agreeing = [results for results in evaluations[folder] if _decoding(results) == decoding]
            if output := read_output(folder, names[folder], agreeing):
                outputs[folder] = output
            if decoding != latest:
                search = decoding[0].in_words()
                notes.append(f"{names[folder]} is shown by an earlier evaluation, with {search}, to match the others.")
    return Chosen(outputs, notes)


def _decoding(results: Results) -> Decoding:
    return results.search, results.scorer


def _shared(runs: Sequence[Sequence[Results]]) -> Decoding | None:
    """The methods' evaluations are tried before their controls'."""
    methods_first = sorted(runs, key=lambda evaluations: len(evaluations[0].controls), reverse=True)
    for candidate in map(_decoding, methods_first[0]):
        if all(candidate in map(_decoding, evaluations) for evaluations in runs):
            return candidate
    return None


def _families(evaluations: Mapping[RunFolder, Sequence[Results]]) -> list[list[RunFolder]]:
    """Runs that are joined by being seeds or controls of one another."""
    present = {found[0].settings_id for found in evaluations.values()}
    families: list[set[str]] = []
    for found in evaluations.values():
        joined = present & {found[0].settings_id, *found[0].controls.values()}
        touched = [family for family in families if family & joined]
        families = [family for family in families if family not in touched] + [joined.union(*touched)]
    return [[folder for folder, found in evaluations.items() if found[0].settings_id in ids] for ids in families]
