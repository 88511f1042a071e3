"""The worker's half of the evaluate stage: translate each split from the saved model, with every probe."""

from typing import Any

import torch

from mmtlab.corpus.subwords import MAX_TOKENS
from mmtlab.evaluation.diagnostics import diagnose
from mmtlab.evaluation.probes import conditions, contrastive_accuracy
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.folder import load_model
from mmtlab.model.search import search
from mmtlab.stages.inputs import pictures_of
from mmtlab.stages.run import Run
from mmtlab.training.loop import Emit
from mmtlab.vision.pictures import Pictures


def translate_run(run: Run, device: torch.device, emit: Emit) -> dict[str, Any]:
    run.workspace.pull(run.folder / "model")
    # Code runs only if the job itself names some, whatever a model folder in the workspace says.
    _, vocabulary, network = load_model(run.folder / "model", trust_code=":" in run.job.fusion.module)
    network.to(device)
    settings, splits = run.job.evaluate, {name: rows for name, rows in run.corpus.splits.items() if name != "train"}
    right = {split: pictures_of(run, split) for split in splits}
    probes = {split: list(conditions(right[split], settings)) for split in splits}
    total = sum(len(rows) * (1 + len(probes[split])) for split, rows in splits.items())

    def one(split: str) -> dict[str, Any]:
        rows = splits[split]
        encoded = vocabulary.encode_source([row.source for row in rows])
        source = Sentences(encoded, device)

        def best(pictures: Pictures | None) -> list[list[int]]:
            members = [(network, pictures)]
            found = search(
                members,
                source,
                settings.beam,
                settings.length_penalty,
                lambda n: emit({"translated": n, "total": total}),
            )
            return [hypotheses[0].tokens for hypotheses in found]

        def accuracy(pictures: Pictures | None) -> float:
            sides = ([row.target for row in rows], [row.wrong or "" for row in rows])
            return contrastive_accuracy(
                network,
                *(Examples(source, Sentences(vocabulary.encode_target(side), device), pictures) for side in sides),
            )

        tokens = best(right[split])
        result: dict[str, Any] = {"hypotheses": vocabulary.decode(tokens), "probes": {}, "contrastive": {}}
        result["cut"] = sum(len(ids) > MAX_TOKENS for ids in encoded)
        for name, pictures in probes[split]:
            result["probes"].setdefault(name, []).append(vocabulary.decode(best(pictures)))
        for name, pictures in [("right", right[split]), *probes[split]] if rows[0].wrong is not None else []:
            result["contrastive"].setdefault(name, []).append(accuracy(pictures))
        if right[split]:
            written = Examples(source, Sentences([[*ids, vocabulary.end] for ids in tokens], device), right[split])
            spatial = "detr" not in run.job.vision.encoder.lower()  # its tokens are object queries, not places
            result["diagnostics"], result["attention"] = diagnose(network, written, spatial)
        return result

    return {split: one(split) for split in splits}
