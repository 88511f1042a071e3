"""The driver's half of the evaluate stage: score the translations and write them into the run folder."""

from statistics import fmean
from typing import Any

from mmtlab.evaluation.metrics import Scorer
from mmtlab.evaluation.words import WordCheck
from mmtlab.files import write_json, write_text
from mmtlab.stages.plan import search_of
from mmtlab.stages.run import Run


def write_evaluation(run: Run, translated: dict[str, Any]) -> dict[str, Any]:
    """Each evaluation keeps a folder of its own, so that another beam or test set overwrites nothing."""
    job, folder = run.job, run.evaluation_folder
    scorer, words = (
        Scorer(job.data.target, job.data.tokenized),
        WordCheck(run.corpus.splits["train"], job.evaluate.words),
    )
    training = {key: value for key, value in run.read(run.folder / "training.json").items() if key != "history"}
    scores, probes, diagnostics = dict[str, Any](), dict[str, Any](), {}
    for split, found in translated.items():
        rows, contrastive = run.corpus.splits[split], found.pop("contrastive")
        sources, references = [row.source for row in rows], [row.target for row in rows]
        scores[split] = scorer(found["hypotheses"], references, job.evaluate.metrics, sources) | words(
            rows, found["hypotheses"]
        )
        scores[split] |= {"rows": len(rows), "of_rows": run.corpus.lines[split], "sources_cut": found.pop("cut")}
        probes[split] = {}
        for name, texts in found["probes"].items():
            each = [{"bleu": scorer(text, references)["bleu"], **words(rows, text)} for text in texts]
            probes[split][name] = {metric: fmean(one[metric] for one in each) for metric in each[0]}
        for name, accuracies in contrastive.items():
            (scores[split] if name == "right" else probes[split][name])["contrastive_accuracy"] = fmean(accuracies)
        diagnostics[split] = found.pop("diagnostics", {})
        images = {
            f"{kind}_images": [run.paths[key] for key in keys[split]]
            for kind, keys in (("real", run.real), ("drawn", run.drawn))
            if keys
        }
        write_text(folder / f"{split}.{job.data.target}", "".join(f"{line}\n" for line in found["hypotheses"]))
        write_json(
            folder / f"{split}.json",
            {"ids": [r.line for r in rows], "sources": sources, "references": references, **found, **images},
            None,
        )
    results = {
        "method": job.method,
        "seed": job.seed,
        "scores": scores,
        "probes": probes,
        "notes": _notes(run, training, diagnostics["valid"]),
        "training": training,
        "diagnostics": diagnostics,
        "settings": run.settings,
        "settings_id": run.settings_id,
        "controls": run.controls,
        "search": search_of(job),
        "scorer": vars(scorer),
        "protocol": _protocol(run),
        "evaluation": run.evaluation_id,
    }
    run.workspace.push(folder)
    write_json(folder / "results.json", results)
    run.workspace.push(folder / "results.json")
    return results


def _notes(run: Run, training: dict[str, Any], diagnostics: dict[str, Any]) -> list[str]:
    notes, corpus = [], run.corpus
    if dropped := [split for split, reasons in corpus.left_out.items() if "no image" in reasons]:
        kept = ", ".join(f"{split} {len(corpus.splits.get(split, []))} of {corpus.lines[split]}" for split in dropped)
        notes.append(f"Only rows with an image were kept ({kept}), so scores are not comparable with published ones.")
    if run.masker.words or run.masker.keep_first:
        notes.append("The source was masked.")
    if run.job.multimodal and run.job.vision.random_weights:
        notes.append(f"The image encoder of {run.job.method} has random weights.")
    if run.job.loss.ot and (cosine := diagnostics.get("cosine_unrelated_after_ot", {}).get("mean", 0)) > 0.95:
        notes.append(f"OT has collapsed {run.job.method}'s projection: unrelated images have cosine {cosine:.2f}.")
    if diagnostics.get("fusion_gate", {}).get("p95", 1) < 0.01:
        notes.append(f"The learnt gate of {run.job.method} has closed, so almost nothing of the image passes.")
    unfit = sum(count for reason, count in corpus.left_out.get("train", {}).items() if reason != "no image")
    if unfit := unfit + len(corpus.splits["train"]) - training["rows"]:
        notes.append(f"{unfit} empty or over-long training pair(s) were left out.")
    return notes


def _protocol(run: Run) -> str | None:
    """The corpus and languages, if the data and the scoring are those of the published tables."""
    job, data = run.job, run.job.data
    changed = data.train or run.masker.words or run.masker.keep_first or job.pretrained or not data.tokenized
    partial = any("no image" in reasons for reasons in run.corpus.left_out.values())
    return None if changed or partial else f"{data.corpus} {data.source}-{data.target}"
