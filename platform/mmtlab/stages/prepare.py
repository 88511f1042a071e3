"""The prepare stage: learn the subwords."""

from mmtlab.runs.run import Run


def prepare(run: Run) -> None:
    if run.job.pretrained:
        return
    workspace, folder = run.workspace, run.vocabulary_folder
    with workspace.lock(f"subwords-{run.vocabulary_id}"):
        if all(workspace.is_whole(folder / f"{side}.bpe") for side in ("source", "target")):
            return
        from mmtlab.corpus.subwords import Subwords

        rows, settings = run.corpus.splits["train"], run.job.subwords
        sources = [row.source for row in rows]
        targets = [row.target for row in rows]
        subwords = Subwords.learn(sources, targets, settings.merges, settings.joint)
        with workspace.writing(folder) as partial:
            subwords.save(partial)
