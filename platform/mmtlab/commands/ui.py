"""`mmtlab ui`: bring the workspace's MLflow up to date, and give the command that serves it."""

from collections import defaultdict

from mmtlab.errors import InputError
from mmtlab.runs.folder import RunFolder
from mmtlab.tracking.entries import run_entry
from mmtlab.tracking.store import Store
from mmtlab.tracking.tracker import Tracker
from mmtlab.workspace import Workspace


def ui_command(workspace: Workspace, port: int) -> list[str]:
    store = Store(workspace, None)
    by_experiment = defaultdict(list)
    with Tracker(workspace, store) as tracker:
        for folder in RunFolder.all_in(workspace):
            if tracker.link(folder.path) and folder.training() and not folder.progress() and (job := folder.job()):
                by_experiment[job.name].append(folder)
    if not (by_experiment or store.database.exists()):
        raise InputError(f"{workspace.location} has no mlflow.db. Run a job there first, or give --workspace.")
    for experiment, folders in by_experiment.items():
        with Tracker(workspace, store, experiment) as tracker:
            for folder in folders:
                tracker.sync(run_entry(folder))
    return store.ui_command(port)
