"""The prepare stage: learn the subwords or take them from train.init_from, and learn the target's capitals."""

import shutil

from mmtlab.corpus.casing import Casing
from mmtlab.corpus.splits import origins_of, read_text
from mmtlab.errors import InputError
from mmtlab.job.data import Data
from mmtlab.runs.run import Run

SUBWORDS = ("source.bpe", "target.bpe")


def prepare(run: Run) -> None:
    _prepare_vocabulary(run)
    if run.job.data.tokenized and not run.workspace.read_json(run.casing_file):
        casing = _learn_casing(run.job.data)
        run.workspace.write_json(run.casing_file, {"casing": casing and casing.plain()}, indent=None)


def _learn_casing(data: Data) -> Casing | None:
    """For a model of lower-cased text: from the capitals of its training files, or of a known corpus's raw ones."""
    try:
        origins = origins_of(data.model_copy(update={"text": "raw", "only_tests": []}))["train"]
        texts = [read_text(origin, data, trains=True, cache=None, may_lack_images=True) for origin in origins]
    except InputError:  # a corpus may come without its raw files
        return None
    return Casing.learn(line for text in texts for line in text.targets[0])


def _prepare_vocabulary(run: Run) -> None:
    """A model to start from is copied into the workspace, where every worker can reach it."""
    workspace, folder = run.workspace, run.vocabulary_folder
    files = [*([] if run.job.pretrained else SUBWORDS), *(["model.safetensors"] if run.start else [])]
    if not files:
        return
    with workspace.lock(f"subwords-{run.vocabulary_id}"):
        if all(workspace.is_whole(folder / name) for name in files):
            return
        with workspace.writing(folder) as partial:
            if run.start:
                partial.mkdir()
                for name in files:
                    shutil.copyfile(run.start.folder / name, partial / name)
                return
            from mmtlab.corpus.subwords import Subwords

            rows, settings = run.corpus.training, run.job.subwords
            sources = [row.source for row in rows]
            targets = [row.target for row in rows]
            Subwords.learn(sources, targets, settings.merges, settings.joint).save(partial)
