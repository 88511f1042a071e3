"""What a Ray cluster has."""

import os
from collections.abc import Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mmtlab.engines.resources import Capacity, Node


def capacity() -> Capacity:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return Capacity(tuple(Node(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in alive))


def first_unseen(paths: Sequence[str]) -> tuple[str, str] | None:
    """A path that a working node cannot see, and that node's address."""
    unseen = ray.remote(num_cpus=0)(lambda: [path for path in paths if not os.path.exists(path)])
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            if absent := ray.get(unseen.options(scheduling_strategy=there).remote()):
                return absent[0], node["NodeManagerAddress"]
    return None
