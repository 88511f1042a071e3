import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import CPU, examples_of, network_of
from mmtlab.job.settings import Pretrained
from mmtlab.model.batch import Sentences
from mmtlab.model.fusions import BUILT_IN
from mmtlab.model.kernels import MANY_ROWS
from mmtlab.model.network import Network
from mmtlab.model.pretrained import PretrainedPair
from mmtlab.model.search import search
from tiny_models import language_model


@torch.no_grad()
def uncached(networks, batch, beam, penalty, margin):
    """Beam search for one sentence, running each whole decoder again for every hypothesis."""
    memories = [network.encode(batch.source, batch.source_mask, batch.images) for network in networks]
    start, end = networks[0].start, networks[0].end
    alive, finished, limit = [(0.0, [])], [], 2 * batch.source.shape[1] + 50
    best_ended = -np.inf
    for length in range(1, limit + 1):
        candidates = []
        for score, tokens in alive:
            probabilities = 0
            for network, memory in zip(networks, memories, strict=True):
                state = network.backbone.decode(torch.tensor([[start, *tokens]]), memory)[0, -1]
                probabilities += (network.backbone.output_weight @ state).softmax(-1) / len(networks)
            for token, value in enumerate(probabilities.log().tolist()):
                if length != (1 if token == end else limit):
                    candidates.append((score + value, [*tokens, token]))
        candidates.sort(reverse=True)
        if margin is not None:
            floor = max(candidates[0][0], best_ended) - margin
            candidates = [candidate for candidate in candidates if candidate[0] >= floor]
        ended = [(score, tokens[:-1]) for score, tokens in candidates[:beam] if tokens[-1] == end]
        best_ended = max([best_ended, *(score for score, _ in ended)])
        finished += [(score / length**penalty, tokens) for score, tokens in ended]
        alive = [candidate for candidate in candidates if candidate[1][-1] != end][:beam]
        if len(finished) >= beam or not alive:
            break
    return sorted(finished, reverse=True)[:beam]


def assert_search_is_plain(network, examples, penalty=1.0, others=(), beam=3, margin=None):
    networks = [network, *others]
    members = [(each.eval(), examples.pictures) for each in networks]
    found = search(members, examples.source, beam, penalty, margin=margin)
    for row, hypotheses in enumerate(found):
        plain = uncached(networks, examples.batch(np.array([row])), beam, penalty, margin)
        assert [tokens for _, tokens in hypotheses] == [tokens for _, tokens in plain]
        assert [score for score, _ in hypotheses] == pytest.approx([score for score, _ in plain], abs=1e-4)
    return found


@pytest.mark.parametrize("fusion", [None, *BUILT_IN])
def test_cached_search_equals_uncached(fusion):
    assert_search_is_plain(network_of(fusion, vocabulary=9), examples_of(4, vocabulary=9), 0.7)


def test_cached_search_equals_uncached_over_many_blocks():
    assert_search_is_plain(network_of(None, vocabulary=700), examples_of(2, vocabulary=700))


def test_cached_search_equals_uncached_with_many_rows():
    assert_search_is_plain(network_of(None, vocabulary=9), examples_of(MANY_ROWS // 2, vocabulary=9))


@pytest.mark.parametrize("fusion", [None, "doubly_attentive"])
def test_pruned_search_equals_uncached(fusion):
    network, examples = network_of(fusion, vocabulary=9), examples_of(MANY_ROWS // 2, vocabulary=9)
    found = assert_search_is_plain(network, examples, beam=4, margin=0.5)
    assert found != search([(network, examples.pictures)], examples.source, 4, 1.0)


def test_a_beam_may_be_wider_than_the_vocabulary():
    assert_search_is_plain(network_of(None, vocabulary=9), examples_of(1, vocabulary=9), beam=70)


def test_cached_search_equals_uncached_on_the_pretrained_track(tmp_path):
    folders = {
        side: str(language_model(family, tmp_path / side))
        for side, family in (("encoder", "mbart"), ("decoder", "qwen2"))
    }
    network = Network(
        PretrainedPair(Pretrained(**folders), None), network_of("doubly_attentive").fusion, start=0, end=2
    )
    assert_search_is_plain(network, examples_of(3, end=2))


@given(st.lists(st.lists(st.integers(1, 8), max_size=12), min_size=1, max_size=4), st.none() | st.floats(0, 3))
def test_a_translation_does_not_depend_on_its_batch(sentences, margin):
    members, sentences = [(network_of(None, vocabulary=9).eval(), None)], [[*ids, 0] for ids in sentences]
    together = search(members, Sentences(sentences, CPU), 4, 1.0, margin=margin)
    assert search(members, Sentences(sentences[:1], CPU), 4, 1.0, margin=margin)[0][0].tokens == together[0][0].tokens


def test_an_ensemble_searches_the_mean_of_its_members_probabilities():
    first, second = network_of(None, vocabulary=9).eval(), network_of("gated", vocabulary=9).eval()
    torch.nn.init.normal_(second.backbone.output_weight, std=0.4)
    examples = examples_of(2, vocabulary=9)
    assert_search_is_plain(first, examples, others=[second])
    both, alone = (
        search([(net, examples.pictures) for net in nets], examples.source, 3, 1.0)
        for nets in ([first, second], [first])
    )
    assert [found[0].tokens for found in both] != [found[0].tokens for found in alone]
