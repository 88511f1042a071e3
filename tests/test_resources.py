"""Fitting demands to nodes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT
from mmtlab.engines.ray_autoscaler import node_types_in
from mmtlab.engines.resources import Capacity, Demand, Node, Slot
from mmtlab.errors import InputError

nodes = st.lists(st.builds(Node, st.integers(0, 16), st.integers(0, 2)), min_size=1, max_size=4).map(tuple)
demands = st.builds(
    Demand,
    st.integers(1, 4),
    st.sampled_from([None, 0, 0.3, 0.6, 1]),
    st.none() | st.integers(1, 8),
    st.none() | st.integers(1, 4),
)


@given(nodes, demands, st.integers(1, 9))
def test_what_is_said_to_fit_can_be_placed(nodes, demand, side_by_side):
    try:
        slot = Capacity(nodes).slot(demand, side_by_side)
    except InputError:
        return
    free_cores = [node.cpus for node in nodes]
    free_cards = [[1.0] * node.gpus for node in nodes]

    def place() -> bool:
        for index, cards in enumerate(free_cards):
            if free_cores[index] >= slot.cpus and max(cards, default=0) >= slot.gpus - 1e-6:
                free_cores[index] -= slot.cpus
                if slot.gpus:
                    cards[cards.index(max(cards))] -= slot.gpus
                return True
        return False

    assert slot.at_once >= 1 and all(place() for _ in range(slot.at_once * slot.workers))
    assert not all(place() for _ in range(slot.workers))


@pytest.mark.parametrize(
    ("cores", "tasks", "each"), [(2, 1, 2), (2, 2, 1), (2, 9, 1), (64, 1, 8), (16, 4, 4), (16, 16, 1)]
)
def test_tasks_that_wait_together_share_out_the_cores(cores, tasks, each):
    assert Capacity((Node(cores, 0),)).slot(Demand(), tasks).cpus == each


def test_the_shipped_cluster_has_room_before_any_worker_is_up():
    types = node_types_in((ROOT / "cluster.yaml").read_text())
    capacity = Capacity((Node(0, 0),), types.workers, types.most_workers)
    assert capacity.slot(Demand()) == Slot(workers=1, cpus=4, gpus=1, at_once=4)
    assert capacity.slot(Demand(per_gpu=2)).at_once == 8
    assert capacity.actor_slot(Demand()) == Slot(workers=1, cpus=8, gpus=1, at_once=4)
    with pytest.raises(InputError, match="asks for 5 GPU.*at most 4"):
        capacity.slot(Demand(workers=5))


def test_the_launchers_limit_on_all_workers_counts():
    types = node_types_in("""
        max_workers: 3
        head_node_type: head
        available_node_types:
          head: {resources: {CPU: 4}}
          cpu: {resources: {CPU: 16}, max_workers: 2}
          gpu: {resources: {CPU: 4, GPU: 1}}
        """)
    capacity = Capacity((), types.workers, types.most_workers)
    assert (capacity.cpus, capacity.gpus) == (16 + 16 + 4, 3)


@pytest.mark.parametrize("config", ["", "{}", "available_node_types: {local: {resources: {}, max_workers: 2}}"])
def test_node_types_without_sizes_count_as_unpublished(config):
    assert node_types_in(config) is None
