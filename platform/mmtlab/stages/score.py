"""The score stage: score a run's translations on the driver, and write them into its folder."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from statistics import fmean

from mmtlab.corpus.rows import Row
from mmtlab.evaluation.distribution import Distribution
from mmtlab.evaluation.metrics import Scorer
from mmtlab.evaluation.words import WordCheck
from mmtlab.job.settings import Job
from mmtlab.runs.events import Decoded
from mmtlab.runs.results import Results, Scores, Scoring, Search, Training, Translations
from mmtlab.runs.run import Run
from mmtlab.stages.imagine import drawn_images
from mmtlab.stages.seen import images_seen, sentences_seen


def scorer_of(job: Job) -> Scorer:
    return Scorer(job.data.target, job.data.tokenized, job.evaluate.tokenizer)


def score(run: Run, decoded: Mapping[str, Decoded]) -> Results:
    job, log = run.job, run.folder.training()
    assert log
    scorer = scorer_of(job)
    shared_words = WordCheck(run.corpus.training_like("valid"), job.evaluate.words)
    drawn = drawn_images(run)
    scores, probes, translations = {}, {}, {}
    for split, written in decoded.items():
        rows = run.corpus.splits[split]
        words = shared_words
        if split in run.corpus.own_masks:
            words = WordCheck(run.corpus.training_like(split), job.evaluate.words)
        sources = [row.source for row in rows]
        references = [row.references for row in rows]
        scores[split] = Scores(
            **scorer(written.hypotheses, references, job.evaluate.metrics, sources, job.data.source),
            word_accuracy=words(rows, written.hypotheses).get("word_accuracy"),
            contrastive_accuracy=written.contrastive,
            rows=len(rows),
            of_rows=run.corpus.lines[split],
            sources_cut=written.sources_cut,
        )
        probes[split] = _probe_scores(scorer, words, rows, written)
        expected = list(map(words.expected, rows))
        translations[split] = Translations(
            ids=[row.line for row in rows],
            sources=sources,
            references=[row.target for row in rows],
            hypotheses=written.hypotheses,
            probes=written.probes,
            attention=written.attention,
            real_images=run.real.paths_of(split) if run.real else None,
            drawn_images=drawn.paths_of(split) if drawn else None,
            more_references=[list(row.more_targets) for row in rows] if any(row.more_targets for row in rows) else None,
            sentence_seen=sentences_seen(run.corpus, split),
            image_seen=images_seen(run, split),
            expected_words=expected if any(expected) else None,
        )
    results = Results(
        method=job.method,
        seed=job.seed,
        scores=scores,
        probes=probes,
        notes=_notes(run, log, decoded["valid"].diagnostics),
        training=log.summary,
        diagnostics={split: written.diagnostics for split, written in decoded.items()},
        settings=run.settings,
        settings_id=run.settings_id,
        controls=dict(run.controls),
        search=Search(
            beam=job.evaluate.beam, length_penalty=job.evaluate.length_penalty, guidance=job.evaluate.guidance
        ),
        scorer=Scoring(**asdict(scorer)),
        protocol=_protocol(run),
        evaluation=run.evaluation_id,
        created=time.time(),
    )
    run.evaluation.write(results, translations, job.data.target)
    return results


def _probe_scores(scorer: Scorer, words: WordCheck, rows: list[Row], written: Decoded) -> dict[str, dict[str, float]]:
    """Each probe's means over its permutations."""
    references = [row.references for row in rows]
    means = {}
    for probe, permutations in written.probes.items():
        each = [{"bleu": scorer(lines, references)["bleu"], **words(rows, lines)} for lines in permutations]
        means[probe] = {metric: fmean(one[metric] for one in each) for metric in each[0]}
        if probe in written.probes_contrastive:
            means[probe]["contrastive_accuracy"] = fmean(written.probes_contrastive[probe])
    return means


def _notes(run: Run, training: Training, diagnostics: Mapping[str, Distribution]) -> list[str]:
    notes, corpus, method = [], run.corpus, run.job.method
    if dropped := [split for split, reasons in corpus.left_out.items() if "no image" in reasons]:
        kept = ", ".join(f"{split} {len(corpus.splits.get(split, []))} of {corpus.lines[split]}" for split in dropped)
        notes.append(f"Only rows with an image were kept ({kept}), so scores are not comparable with published ones.")
    if corpus.text_only and run.job.multimodal:
        notes.append(f"{len(corpus.text_only):,} training row(s) name no image, and trained the text path.")
    if masked := [split for split in corpus.splits if split in corpus.masked]:
        changed = ", ".join(f"{split} {corpus.masked[split]} of {len(corpus.splits[split])}" for split in masked)
        notes.append(f"The source was masked. Rows changed: {changed}.")
    if run.job.multimodal and run.job.vision.random_weights:
        notes.append(f"The image encoder of {method} has random weights.")
    unrelated, gate = diagnostics.get("cosine_unrelated_after_ot"), diagnostics.get("fusion_gate")
    if run.job.loss.ot and unrelated and unrelated.mean > 0.95:
        notes.append(f"OT has collapsed {method}'s projection: unrelated images have cosine {unrelated.mean:.2f}.")
    if (wins := diagnostics.get("gate_true_over_false")) and not run.job.vision.permuted:
        from mmtlab.vision.gate import telling_apart  # it imports PyTorch, as any multimodal job has by now

        notes.append(f"{method}: {telling_apart(wins.mean)}")
    if gate and gate.p95 < 0.01:
        notes.append(f"The learnt gate of {method} has closed, so almost nothing of the image passes.")
    unfit = sum(count for reason, count in corpus.left_out.get("train", {}).items() if reason != "no image")
    unfit += len(corpus.training) - training.rows
    if unfit:
        notes.append(f"{unfit} empty or over-long training pair(s) were left out.")
    return notes


def _protocol(run: Run) -> str | None:
    """The corpus and languages, if the data and the scoring are those of the published tables."""
    job, data = run.job, run.job.data
    other_rows = any(not split.is_of_the_jobs_corpus or split.split != "train" for split in data.train)
    other_start = job.pretrained or job.train.init_from
    changed = other_rows or other_start or run.masker.hides or not data.tokenized or job.evaluate.tokenizer
    partial = any("no image" in reasons for reasons in run.corpus.left_out.values())
    return None if changed or partial else f"{data.corpus} {data.source}-{data.target}"
