"""Token dropout and subword dropout."""

import numpy as np
import pytest
import torch

from mmtlab.corpus.subwords import Subwords
from mmtlab.job.settings import Model, Train
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.transformer import Transformer
from mmtlab.training.batching import BatchPlan
from mmtlab.training.subword_dropout import MOST_VERSIONS, with_subword_dropout
from mmtlab.vision.pictures import Pictures
from mmtlab.vision.table import FeatureTable

CPU = torch.device("cpu")
SOURCES = ["a dog runs", "two dogs swim in the lake", "the lake is cold", "a cold dog"] * 10
TARGETS = ["ein hund läuft", "zwei hunde schwimmen im see", "der see ist kalt", "ein kalter hund"] * 10


def examples_with(subwords: Subwords, pictures: Pictures | None = None) -> Examples:
    source = Sentences(subwords.encode_source(SOURCES), CPU)
    return Examples(source, Sentences(subwords.encode_target(TARGETS), CPU), pictures)


def ids_of(sentences: Sentences) -> list[list[int]]:
    return [part.tolist() for part in sentences.ids.split(sentences.lengths.tolist())]


@pytest.mark.parametrize("joint", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_every_segmentation_spells_its_own_sentence(seed, joint):
    subwords = Subwords.learn(SOURCES, TARGETS, 20 * (seed + 1), joint)
    whole = examples_with(subwords)
    split = with_subword_dropout(whole, subwords, 0.2 * (seed + 1), seed)
    source_side = Subwords(subwords.source, subwords.source)
    assert source_side.decode(ids_of(split.source)) == list(np.repeat(SOURCES, MOST_VERSIONS))
    assert subwords.decode(ids_of(split.target)) == list(np.repeat(TARGETS, MOST_VERSIONS))
    assert all(ids[-1] == subwords.end for ids in ids_of(split.target))
    assert split.target.lengths.mean() > whole.target.lengths.mean()


def test_the_rate_is_the_share_of_subwords_that_are_split_and_the_seed_decides_which():
    subwords = Subwords.learn(SOURCES, TARGETS, 200, joint=True)
    whole = examples_with(subwords)
    first, again, other = (ids_of(with_subword_dropout(whole, subwords, 0.3, seed).source) for seed in (1, 1, 2))
    assert first == again != other
    dog = subwords.encode_source(["dog"])[0][0]
    kept = [ids[-2] == dog for row, ids in enumerate(first) if SOURCES[row // MOST_VERSIONS] == "a cold dog"]
    assert np.mean(kept) == pytest.approx(0.7, abs=0.1)


def test_an_epoch_is_as_long_as_before_and_each_version_keeps_its_image():
    subwords = Subwords.learn(SOURCES, TARGETS, 200, joint=True)
    pictures = Pictures(FeatureTable.of(torch.arange(30.0).view(30, 1, 1)), np.arange(30))
    split = with_subword_dropout(examples_with(subwords, pictures), subwords, 0.1, 1)
    assert split.with_images == 30 * MOST_VERSIONS
    assert split.batch(np.array([7, 29]) * MOST_VERSIONS + 3).images.real.flatten().tolist() == [7, 29]
    plan = BatchPlan(split.source.lengths, split.target.lengths, Train(), 1, split.weights, split.with_images)
    assert sum(bucket.taken for bucket in plan.buckets) == pytest.approx(len(SOURCES), abs=6)


def test_token_dropout_leaves_a_token_whole_or_only_its_position():
    torch.manual_seed(0)
    model = Transformer(Model(dropout=0, token_dropout=0.25), (9, 9), joint=True, decoder_reads_image=False)
    embedded = torch.randn(100, 20, model.width)
    whole = model.eval().positioned(embedded)
    dropped = model.train().positioned(embedded)
    is_kept = (dropped == whole).all(-1)
    assert torch.equal((dropped == model.positions[:20]).all(-1), ~is_kept)
    assert is_kept.float().mean() == pytest.approx(0.75, abs=0.03)
