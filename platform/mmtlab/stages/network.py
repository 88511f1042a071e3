"""A run's network as its training begins, and the targets that a frozen translator supplies."""

import torch

from mmtlab.corpus.rows import Row
from mmtlab.corpus.subwords import Vocabulary
from mmtlab.files import fingerprint
from mmtlab.job.settings import Job
from mmtlab.model.batch import Sentences
from mmtlab.model.card import Card
from mmtlab.model.folder import build_network, read_weights
from mmtlab.model.network import Network
from mmtlab.model.search import search
from mmtlab.runs.run import Run


def card_of(run: Run, job: Job, image_width: int | None) -> Card:
    """The card, with each pre-trained model at the revision that it has now, or that train.init_from was built on."""
    card = Card.of(job, run.masker, image_width, run.text_path)
    if not job.pretrained:
        return card
    from mmtlab.model.published import bases_of

    return card.model_copy(update={"bases": (run.start and run.start.card.bases) or bases_of(job.pretrained)})


def first_network(run: Run, card: Card, vocabulary: Vocabulary) -> Network:
    """With train.init_from it has that model's backbone, and its fusion too where the job's is of the same class."""
    torch.manual_seed(run.job.seed)
    network = build_network(card, vocabulary)
    if not run.start:
        return network
    stored = read_weights(run.workspace.fetch(run.vocabulary_folder / "model.safetensors"))
    same_fusion = len({each.fusion.module.rpartition(":")[2] for each in (card, run.start.card)}) == 1
    same_images = (card.vision.encoder, card.image_width) == (run.start.card.vision.encoder, run.start.card.image_width)
    for name, tensor in network.weights(published_too=True).items():
        is_wanted = name.startswith("backbone.") or (same_fusion and (same_images or not run.start.card.image_width))
        if is_wanted and name in stored and stored[name].shape == tensor.shape:
            tensor.copy_(stored[name])
    return network


def with_targets(run: Run, card: Card, vocabulary: Vocabulary, device: torch.device) -> list[Row]:
    """The training rows. One without a target gets the published translator's own translation of its whole source."""
    rows = run.corpus.training
    lacking = list(dict.fromkeys(row.whole_source or row.source for row in rows if not row.target))
    if not lacking:
        return rows
    assert card.pretrained
    translator = card.pretrained.model_copy(update={"lora_rank": 0, "frozen": True})
    key = fingerprint(translator.model_dump(), card.bases["model"].revision, card.source, card.target, lacking)
    file = run.workspace.root / "cache/targets" / f"{key}.json"
    if not (stored := run.workspace.read_json(file)):
        alone = card.model_copy(update={"pretrained": translator, "fusion": type(card.fusion)()})
        network = build_network(alone, vocabulary).to(device).eval()
        found = search([(network, None)], Sentences(vocabulary.encode_source(lacking), device), 1, 1.0)
        stored = {"targets": vocabulary.decode([best[0].tokens for best in found])}
        run.workspace.write_json(file, stored, indent=None)
    targets = dict(zip(lacking, stored["targets"], strict=True))
    return [row if row.target else row._replace(target=targets[row.whole_source or row.source]) for row in rows]
