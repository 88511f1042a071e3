"""What can be known of a cluster's autoscaler: its latest report, and the node types that Ray's launcher leaves."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import ray
import yaml

from mmtlab.engines.resources import Node

HEAD = "node:__internal_head__"  # a resource that only the head has
MIRRORED_TYPE = re.compile(r"node_[0-9a-f]{56}")  # without an autoscaler, Ray's monitor names a type after each node


@dataclass(frozen=True)
class Report:
    """The autoscaler's account of its latest round, as `ray status` shows it."""

    round: float  # differs from one round to the next
    scales: bool  # False where nodes are started by hand
    launching: bool  # a node is on its way, or its launch failed and will be tried again
    infeasible: str = ""  # the ids of placement groups that it has given up on; only the second autoscaler tells


@dataclass(frozen=True)
class NodeTypes:
    workers: tuple[Node, ...]  # each type, as many times as it may be launched
    most_workers: int


def latest_report() -> Report | None:
    """None before the first round, without a monitor, or if this Ray keeps its reports in another way."""
    try:
        return _first_autoscalers_report() or _second_autoscalers_report()
    except (ImportError, AttributeError, KeyError, TypeError):  # Ray has no public interface to either
        return None


def _first_autoscalers_report() -> Report | None:
    from ray.experimental.internal_kv import _internal_kv_get

    status = json.loads(_internal_kv_get("__autoscaling_status") or "{}")
    summary = status.get("autoscaler_report")
    if not (summary and summary["node_type_mapping"]):
        return None
    types = summary["node_type_mapping"].values()
    yet_to_join = len(types) > sum(node["Alive"] for node in ray.nodes())
    launches = summary["node_availability_summary"]["node_availabilities"].values()
    failed = any(not launch["is_available"] for launch in launches)
    return Report(
        round=status["time"],
        scales=not all(map(MIRRORED_TYPE.fullmatch, types)),
        launching=bool(summary["pending_nodes"] or summary["pending_launches"] or yet_to_join or failed),
    )


def _second_autoscalers_report() -> Report | None:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    status = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
    state = status.autoscaling_state
    if not state.last_seen_cluster_resource_state_version:
        return None
    return Report(
        round=state.last_seen_cluster_resource_state_version,
        scales=any(node.instance_id for node in status.cluster_resource_state.node_states),
        launching=bool(state.pending_instance_requests or state.pending_instances or state.failed_instance_requests),
        infeasible=" ".join(request.details for request in state.infeasible_gang_resource_requests),
    )


def published_node_types() -> NodeTypes | None:
    def read() -> str:
        file = Path.home() / "ray_bootstrap_config.yaml"
        return file.read_text() if file.is_file() else ""

    return node_types_in(ray.get(ray.remote(num_cpus=0, resources={HEAD: 0.001})(read).remote()))


def node_types_in(launcher_config: str) -> NodeTypes | None:
    """None unless it gives the size of every kind of worker."""
    config = yaml.safe_load(launcher_config) or {}
    if not config.get("available_node_types"):
        return None
    most_workers = config.get("max_workers", 2)  # the launcher's default
    workers: list[Node] = []
    for name, node_type in config["available_node_types"].items():
        count = node_type.get("max_workers", 0 if name == config.get("head_node_type") else most_workers)
        resources = node_type.get("resources") or {}
        if count and "CPU" not in resources:
            return None
        workers += [Node.of(resources)] * min(count, most_workers)
    return NodeTypes(tuple(workers), most_workers)
