"""The train stage, as each worker runs it."""

from collections.abc import Sequence
from typing import Any

import torch

from mmtlab.corpus.subwords import MAX_TOKENS, Vocabulary
from mmtlab.errors import InputError
from mmtlab.evaluation.diagnostics import distribution
from mmtlab.evaluation.metrics import Scorer
from mmtlab.files import write_json
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.folder import Card, build_network, save_model
from mmtlab.model.kernels import keep_freed_memory
from mmtlab.model.search import search
from mmtlab.stages.inputs import job_here, pictures_of, vocabulary_of
from mmtlab.stages.run import Run
from mmtlab.stages.translate import translate_run
from mmtlab.training.loop import Emit, Trainer


def train_and_translate(
    run: Run, device: torch.device, translate: bool, emit: Emit, rungs: Sequence[tuple[int, float]] = ()
) -> dict[str, Any] | None:
    """Returns the translations by split on the first worker, and None on the others."""
    keep_freed_memory()
    first = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
    if not run.trained:
        _train(run, device, emit, list(rungs))
    if not first:
        return None
    return translate_run(run, device, emit) if translate else {}


def _train(run: Run, device: torch.device, emit: Emit, rungs: list[tuple[int, float]]) -> None:
    """`rungs` are a sweep's: at each (rung, share of the updates), the validation score goes out as an event."""
    job, vocabulary, workspace = job_here(run), vocabulary_of(run), run.workspace
    train, valid = (examples_of(run, split, vocabulary, device) for split in ("train", "valid"))
    card = Card.of(job, run.masker, train.pictures.real.width if train.pictures else None)
    torch.manual_seed(job.seed)
    network = build_network(card, vocabulary).to(device)
    trainer = Trainer(job, network, train, valid, workspace, run.folder / "checkpoints")

    def validated(update: int, nll: float) -> None:
        while (
            rungs
            and max(rungs[0][1] * trainer.total, job.train.warmup_updates(trainer.total)) <= update < trainer.total
        ):
            score = nll
            if job.sweep.metric == "bleu":
                found = search([(network, valid.pictures)], valid.source, 1, job.evaluate.length_penalty)
                greedy = vocabulary.decode([hypotheses[0].tokens for hypotheses in found])
                score = Scorer(job.data.target, job.data.tokenized)(
                    greedy, [r.target for r in run.corpus.splits["valid"]]
                )["bleu"]
            emit({"rung": rungs.pop(0)[0], "score": score})

    summary = trainer.fit(emit, validated)
    if trainer.rank:
        return
    summary["rows"] = len(train.source.lengths)
    summary["hardware"] = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU thread(s)"
    )
    if train.pictures and train.pictures.drawn:
        summary["alpha"] = distribution(train.pictures.alpha)
    write_json(run.folder / "training.json", summary, indent=None)
    workspace.push(run.folder / "training.json")
    if run.prompter:
        workspace.pull(run.prompter.folder / "model")
    save_model(run.folder / "model", card, vocabulary, network, run.prompter.folder / "model" if run.prompter else None)
    workspace.push(run.folder / "model")
    trainer.checkpoints.clear()


def examples_of(run: Run, split: str, vocabulary: Vocabulary, device: torch.device) -> Examples:
    rows, pictures = run.corpus.splits[split], pictures_of(run, split)
    source = vocabulary.encode_source([row.source for row in rows])
    target = vocabulary.encode_target([row.target for row in rows])
    kept = [i for i in range(len(rows)) if split != "train" or max(len(source[i]), len(target[i])) <= MAX_TOKENS]
    if not kept:
        raise InputError(f"Every training pair is over the limit of {MAX_TOKENS} subwords.")
    sides = [Sentences([side[i] for i in kept], device) for side in (source, target)]
    return Examples(sides[0], sides[1], pictures and pictures.rows(kept).resident(device))
