"""The decode stage: translate each split from the saved model, with every probe."""

from collections import defaultdict
from collections.abc import Callable

from mmtlab.corpus.rows import Row
from mmtlab.corpus.subwords import MAX_TOKENS, Vocabulary
from mmtlab.engines.worker import Worker
from mmtlab.evaluation.diagnostics import diagnose
from mmtlab.evaluation.distribution import Distribution
from mmtlab.evaluation.probes import conditions, contrastive_accuracy
from mmtlab.job.settings import Job
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.folder import load_model
from mmtlab.model.network import Network
from mmtlab.model.search import search
from mmtlab.runs.events import Decoded, Translated
from mmtlab.runs.run import Run, require_unchanged
from mmtlab.stages.inputs import pictures_of
from mmtlab.vision.pictures import Pictures


def decode(run: Run, worker: Worker) -> dict[str, Decoded]:
    # Code runs only if the job itself names some, whatever a model folder in the workspace says.
    _, vocabulary, network = load_model(run.folder.fetch_model(), trust_code=":" in run.job.fusion.module)
    network.to(worker.device)
    splits = {split: rows for split, rows in run.corpus.splits.items() if split != "train"}
    pictures = {split: pictures_of(run, split) for split in splits}
    passes = {split: 1 + len(list(conditions(pictures[split], run.job.evaluate))) for split in splits}
    total = sum(len(rows) * passes[split] for split, rows in splits.items())

    def advance(sentences: int) -> None:
        worker.emit(Translated(sentences, total))

    decoded = {
        split: _decode_split(run.job, vocabulary, network, rows, pictures[split], advance)
        for split, rows in splits.items()
    }
    require_unchanged(run.workspace, run.local_digests)
    return decoded


def _decode_split(
    job: Job,
    vocabulary: Vocabulary,
    network: Network,
    rows: list[Row],
    pictures: Pictures | None,
    advance: Callable[[int], None],
) -> Decoded:
    settings, device = job.evaluate, network.device
    encoded = vocabulary.encode_source([row.source for row in rows])
    source = Sentences(encoded, device)
    is_contrastive = rows[0].wrong is not None

    def best(shown: Pictures | None) -> list[list[int]]:
        found = search(
            [(network, shown)], source, settings.beam, settings.length_penalty, advance, guidance=settings.guidance
        )
        return [hypotheses[0].tokens for hypotheses in found]

    def accuracy(shown: Pictures | None) -> float:
        right = Sentences(vocabulary.encode_target([row.target for row in rows]), device)
        wrong = Sentences(vocabulary.encode_target([row.wrong or "" for row in rows]), device)
        return contrastive_accuracy(
            network, Examples(source, right, shown), Examples(source, wrong, shown), settings.guidance
        )

    tokens = best(pictures)
    probes, probes_contrastive = defaultdict(list), defaultdict(list)
    for name, spoilt in conditions(pictures, settings):
        probes[name].append(vocabulary.decode(best(spoilt)))
        if is_contrastive:
            probes_contrastive[name].append(accuracy(spoilt))
    diagnostics: dict[str, Distribution] = {}
    attention = None
    if pictures:
        written = Sentences([[*ids, vocabulary.end] for ids in tokens], device)
        spatial = "detr" not in job.vision.encoder.lower()  # its tokens are object queries, not places
        diagnostics, attention = diagnose(network, Examples(source, written, pictures), spatial)
    return Decoded(
        hypotheses=vocabulary.decode(tokens),
        probes=dict(probes),
        sources_cut=sum(len(ids) > MAX_TOKENS for ids in encoded),
        contrastive=accuracy(pictures) if is_contrastive else None,
        probes_contrastive=dict(probes_contrastive),
        diagnostics=diagnostics,
        attention=attention,
    )
