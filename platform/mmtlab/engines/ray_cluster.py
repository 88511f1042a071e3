"""What a Ray cluster has and can come to have, and the wait for its nodes."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mmtlab.engines.ray_autoscaler import HEAD, NodeTypes, Report, latest_report, published_node_types
from mmtlab.engines.resources import Capacity, Demand, Node, Slot
from mmtlab.errors import InputError, RunError
from mmtlab.progress import say

FIRST_REPORT_SECONDS = 15  # a new cluster's autoscaler has reported by then
SILENT_SECONDS = 600  # an autoscaler that has not reported for this long is dead
IDLE_ROUNDS = 3  # a launch can take two rounds to show in the reports
FIRST_NOTICE_SECONDS = 1
NOTICE_SECONDS = 30
HEADROOM = 4  # where the limit is unknown, work for this many more nodes is kept waiting, so that they are launched


class Cluster:
    """The nodes that are up, where no others will come."""

    def capacity(self) -> Capacity:
        return Capacity(tuple(Node.of(node["Resources"]) for node in _alive()))

    def capacity_for(self, label: str, demand: Demand) -> Capacity:
        """The capacity, known well enough to place or refuse this demand."""
        return self.capacity()

    def at_once(self, slot: Slot) -> int:
        """How many such groups to hand to Ray now."""
        return slot.at_once

    def most_actors(self, slot: Slot, items: int) -> int:
        return min(slot.at_once, items)

    def is_up(self, slot: Slot) -> bool:
        """Whether the nodes that are up could hold it, if they were idle."""
        return Cluster.capacity(self).holds(slot.cpus, slot.gpus) >= slot.workers

    def wait_for(self, label: str, slot: Slot) -> None:
        """Return once there is room for it."""
        with _request(label, slot) as (group, notice):
            while not group.wait(timeout_seconds=1):
                notice.give_if_due()

    @contextmanager
    def watching(self, label: str, slot: Slot) -> Iterator[None]:
        """Say so when work stands still because its nodes have died."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(NOTICE_SECONDS):
                if not self.is_up(slot):
                    say(f"{label}: waiting for {slot}, after the loss of a node")

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    def first_unseen(self, paths: Sequence[str], checked: set[str]) -> tuple[str, str] | None:
        """A path that a working node cannot see, and the node's address. `checked` collects nodes that see all."""
        unseen = ray.remote(num_cpus=0)(lambda: [path for path in paths if not os.path.exists(path)])
        for node in _alive():
            if node["Resources"].get("CPU") and node["NodeID"] not in checked:
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                if absent := ray.get(unseen.options(scheduling_strategy=there).remote()):
                    return absent[0], node["NodeManagerAddress"]
                checked.add(node["NodeID"])
        return None


class LaunchedCluster(Cluster):
    """Its autoscaler's node types are known, so every answer is given without starting a node."""

    def __init__(self, types: NodeTypes) -> None:
        self.types = types

    def capacity(self) -> Capacity:
        """A worker that is up is one of its type's, unless someone has added it by hand."""
        sizes = [(Node.of(node["Resources"]), HEAD in node["Resources"]) for node in _alive()]
        fixed = tuple(size for size, is_head in sizes if is_head or size not in self.types.workers)
        return Capacity(fixed, self.types.workers, self.types.most_workers)


class OpenCluster(Cluster):
    """Its autoscaler publishes no node types, as on KubeRay. What it can add is found by asking for it."""

    def __init__(self) -> None:
        self.may_add_gpus = True

    def capacity_for(self, label: str, demand: Demand) -> Capacity:
        if demand.gpus is None and self.may_add_gpus and not self.capacity().gpus:
            self.may_add_gpus = self._obtain(label, Slot(workers=1, cpus=1, gpus=1, at_once=1))
            if not self.may_add_gpus:
                say(f"{label}: the autoscaler has no GPU to add, so the work runs on CPU")
        gpus = demand.gpus_each(any_gpu=self.capacity().gpus > 0)
        least = Slot(demand.workers, demand.cpus or 1, gpus, at_once=1)
        if not (self.is_up(least) or self._obtain(label, least)):
            capacity = self.capacity()
            raise InputError(
                f"The job asks for {least}, but the autoscaler adds no node for that, and the cluster has "
                f"{capacity.cpus} core(s) and {capacity.gpus} GPU(s). Lower train.workers, train.cpus or train.gpus."
            )
        return self.capacity()

    def at_once(self, slot: Slot) -> int:
        held = [node.holds(slot.cpus, slot.gpus) for node in self.capacity().nodes]
        return max(1, (sum(held) + HEADROOM * max(held)) // slot.workers)

    def most_actors(self, slot: Slot, items: int) -> int:
        return items  # Ray Data asks for nodes while they would help

    def _obtain(self, label: str, slot: Slot) -> bool:
        """Ask for room, until the nodes for it are up or the autoscaler has let the request lie."""
        last = latest_report()
        heard = time.monotonic()
        idle_rounds = 0
        with _request(label, slot) as (group, notice):
            while not (group.wait(timeout_seconds=0.5) or self.is_up(slot)):
                notice.give_if_due()
                report = latest_report()
                if report and not (last and report.round == last.round):
                    last = report
                    heard = time.monotonic()
                    idle_rounds = 0 if report.launching else idle_rounds + 1
                    if idle_rounds >= IDLE_ROUNDS or (idle_rounds and group.id.hex() in report.infeasible):
                        return self.is_up(slot)
                if time.monotonic() - heard > SILENT_SECONDS:
                    raise RunError("The cluster's autoscaler has stopped reporting. See `ray status` and monitor.log.")
        return True


def joined_cluster() -> Cluster:
    """The cluster that this driver has joined, by the kind of its autoscaler."""
    report = _first_report()
    if report and not report.scales:
        return Cluster()
    if types := published_node_types():
        return LaunchedCluster(types)
    if report:
        return OpenCluster()
    say("No autoscaler reports on this cluster, so only the nodes that are up will be used.")
    return Cluster()


def _first_report() -> Report | None:
    deadline = time.monotonic() + FIRST_REPORT_SECONDS
    while not (report := latest_report()) and time.monotonic() < deadline:
        time.sleep(0.25)
    return report


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


class _Notice:
    def __init__(self, label: str, slot: Slot) -> None:
        self.text = f"{label}: waiting for {slot}"
        self.began = time.monotonic()
        self.due = FIRST_NOTICE_SECONDS

    def give_if_due(self) -> None:
        waited = time.monotonic() - self.began
        if waited >= self.due:
            say(self.text if waited < NOTICE_SECONDS else f"{self.text} ({waited:.0f} s so far; see `ray status`)")
            self.due += NOTICE_SECONDS


@contextmanager
def _request(label: str, slot: Slot) -> Iterator[tuple[Any, _Notice]]:
    """A placement group that stands for the work. The autoscaler launches nodes while it is pending."""
    bundle = {"CPU": slot.cpus, "GPU": slot.gpus} if slot.gpus else {"CPU": slot.cpus}
    group = placement_group([bundle] * slot.workers)
    try:
        yield group, _Notice(label, slot)
    finally:
        remove_placement_group(group)
