"""`mmtlab.results()`: the workspace's scores as a table."""

from typing import Any

from pandas import DataFrame

from mmtlab.job.syntax import flattened
from mmtlab.runs.folder import RunFolder
from mmtlab.runs.names import groups, trial_folders
from mmtlab.workspace import Workspace

FIRST_COLUMNS = ["name", "method", "seed", "split", "bleu"]


def results_table(workspace: Workspace) -> DataFrame:
    """A row for each run and split, from the newest evaluation that has that split. Sweeps' trials are left out."""
    trials = trial_folders(workspace)
    rows: list[dict[str, Any]] = []
    for name, seeds in groups([folder for folder in RunFolder.all_in(workspace) if folder not in trials]).items():
        for folder in seeds:
            by_split: dict[str, dict[str, Any]] = {}
            for results in folder.all_results():
                for split, scores in results.scores.items():
                    if split in by_split:
                        continue
                    by_split[split] = {
                        "name": name,
                        "method": folder.method,
                        "seed": folder.seed,
                        "split": split,
                        **scores.metrics,
                        **flattened(results.probes.get(split, {})),
                        "rows": scores.rows,
                        "signature": scores.signature,
                        **results.training.model_dump(include={"valid_nll", "updates", "parameters", "seconds"}),
                        "dir": folder.url,
                        **flattened(results.settings),
                    }
            rows += by_split.values()
    return DataFrame(rows, columns=None if rows else FIRST_COLUMNS)
