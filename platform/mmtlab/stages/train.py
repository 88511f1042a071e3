"""The train stage, as each worker runs it."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from mmtlab.corpus.subwords import Subwords, Vocabulary
from mmtlab.engines.worker import Worker
from mmtlab.evaluation.diagnostics import distribution
from mmtlab.files import write_json
from mmtlab.model.folder import CASING, save_model
from mmtlab.model.search import search
from mmtlab.runs.events import ReachedRung, Rung
from mmtlab.runs.results import TrainingLog
from mmtlab.runs.run import Run, require_unchanged
from mmtlab.stages.inputs import examples_of, job_here, pictures_of, vocabulary_of
from mmtlab.stages.network import card_of, first_network, with_targets
from mmtlab.stages.score import scorer_of
from mmtlab.training.loop import Trainer
from mmtlab.training.subword_dropout import with_subword_dropout


def train(run: Run, worker: Worker, rungs: Sequence[Rung] | None = None) -> None:
    """Train, or go on training, and save the model. A sweep's trial has `rungs`, and sends a score out at each."""
    job, vocabulary, device = job_here(run), vocabulary_of(run), worker.device
    pictures = pictures_of(run, "train")
    card = card_of(run, job, pictures.real.width if pictures else None)
    rows = with_targets(run, card, vocabulary, device)
    training_rows = examples_of(rows, vocabulary, pictures, device, trains=True)
    validation_rows = examples_of(run.corpus.splits["valid"], vocabulary, pictures_of(run, "valid"), device)
    row_count = len(training_rows.source.lengths)
    if rate := job.train.subword_dropout:
        assert isinstance(vocabulary, Subwords)
        training_rows = with_subword_dropout(training_rows, vocabulary, rate, job.seed)
    network = first_network(run, card, vocabulary).to(device)
    require_unchanged(run.workspace, run.local_digests)
    trainer = Trainer(
        job,
        network,
        training_rows,
        validation_rows,
        run.workspace,
        run.folder.checkpoints,
        worker.gpu_share,
        shorter=run.shorter_checkpoints() if rungs is None else [],  # a trial must pass its rungs
    )
    coming = list(rungs or [])

    def validated(update: int, nll: float) -> None:
        if not job.train.warmup_updates(trainer.total) <= update < trainer.total:
            return
        while coming and coming[0].share * trainer.total <= update:
            score = _greedy_bleu(run, trainer, vocabulary) if job.sweep.metric == "bleu" else nll
            worker.emit(ReachedRung(coming.pop(0).number, score))

    fitted = trainer.fit(worker.emit, validated)
    if fitted is None:
        return
    log = TrainingLog(
        **asdict(fitted),
        rows=row_count,
        hardware=_hardware(device),
        alpha=distribution(pictures.alpha) if pictures and pictures.drawn else None,
    )
    require_unchanged(run.workspace, run.local_digests)  # the model takes a copy of a local encoder with it
    prompter = run.prompter.folder.fetch_model() if run.prompter else None
    with run.folder.writing_model(log) as partial:
        save_model(partial, card, vocabulary, network, prompter)
        if casing := (run.workspace.read_json(run.casing_file) or {}).get("casing"):
            write_json(partial / CASING, casing, indent=None)
    if run.lineage_id and rungs is None:
        trainer.keep_ending()
        run.folder.write_lineage(run.lineage_id)
    else:
        trainer.checkpoints.clear()


def _greedy_bleu(run: Run, trainer: Trainer, vocabulary: Vocabulary) -> float:
    members = [(trainer.network, trainer.valid.pictures)]
    found = search(
        members, trainer.valid.source, 1, run.job.evaluate.length_penalty, guidance=run.job.evaluate.guidance
    )
    hypotheses = vocabulary.decode([best[0].tokens for best in found])
    return scorer_of(run.job)(hypotheses, [row.references for row in run.corpus.splits["valid"]])["bleu"]


def _hardware(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
