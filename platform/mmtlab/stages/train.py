"""The train stage, as each worker runs it."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from mmtlab.corpus.subwords import Vocabulary
from mmtlab.engines.worker import Worker
from mmtlab.evaluation.diagnostics import distribution
from mmtlab.model.folder import Card, build_network, save_model
from mmtlab.model.search import search
from mmtlab.runs.events import ReachedRung, Rung
from mmtlab.runs.results import TrainingLog
from mmtlab.runs.run import Run, require_unchanged
from mmtlab.stages.inputs import examples_of, job_here, pictures_of, vocabulary_of
from mmtlab.stages.score import scorer_of
from mmtlab.training.loop import Trainer


def train(run: Run, worker: Worker, rungs: Sequence[Rung] = ()) -> None:
    """Train, or go on training, and save the model. At each of a sweep's `rungs`, a score goes out as an event."""
    job, vocabulary, device = job_here(run), vocabulary_of(run), worker.device
    training_rows = examples_of(run, "train", vocabulary, pictures_of(run, "train"), device)
    validation_rows = examples_of(run, "valid", vocabulary, pictures_of(run, "valid"), device)
    pictures = training_rows.pictures
    card = Card.of(job, run.masker, pictures.real.width if pictures else None)
    torch.manual_seed(job.seed)
    network = build_network(card, vocabulary).to(device)
    require_unchanged(run.workspace, run.local_digests)
    checkpoints = run.folder.checkpoints
    trainer = Trainer(job, network, training_rows, validation_rows, run.workspace, checkpoints, worker.gpu_share)
    coming = list(rungs)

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
        rows=len(training_rows.source.lengths),
        hardware=_hardware(device),
        alpha=distribution(pictures.alpha) if pictures and pictures.drawn else None,
    )
    require_unchanged(run.workspace, run.local_digests)  # the model takes a copy of a local encoder with it
    prompter = run.prompter.folder.fetch_model() if run.prompter else None
    with run.folder.writing_model(log) as partial:
        save_model(partial, card, vocabulary, network, prompter)
    trainer.checkpoints.clear()


def _greedy_bleu(run: Run, trainer: Trainer, vocabulary: Vocabulary) -> float:
    members = [(trainer.network, trainer.valid.pictures)]
    found = search(members, trainer.valid.source, 1, run.job.evaluate.length_penalty)
    hypotheses = vocabulary.decode([best[0].tokens for best in found])
    return scorer_of(run.job)(hypotheses, [row.references for row in run.corpus.splits["valid"]])["bleu"]


def _hardware(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
