"""A two-node Ray cluster on loopback, as a process. Each line on stdin kills the second node and adds another."""

import os
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

folder, port = Path(sys.argv[1]), int(sys.argv[2])
cluster = Cluster()


def add_node(name: str, **options):
    os.environ["MMTLAB_CACHE"] = str(folder / f"cache-{name}")  # no node sees another's cache of a bucket
    return cluster.add_node(num_cpus=1, object_store_memory=200 << 20, **options)


# The agent takes the jobs. On its usual port it would lose to that of another test's Ray; 0 is any free one.
add_node("head", include_dashboard=True, dashboard_port=port, dashboard_host="127.0.0.1", dashboard_agent_listen_port=0)
second = add_node("second")
(folder / "up").touch()
for number, _ in enumerate(sys.stdin):
    cluster.remove_node(second, allow_graceful=False)
    second = add_node(f"spare-{number}")
cluster.shutdown()
