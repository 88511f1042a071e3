"""Ray's real autoscaler on loopback, with workers that start at zero. It runs until it is killed.

    python tests/autoscaling_cluster.py FOLDER [--gpu-workers 1] [--hide-node-types] ...

Once it is up, FOLDER/env holds the variables that `ray job submit` needs, as lines for a shell. Its GPUs exist
only in Ray's books. It runs in a process namespace of its own, so all its processes end with it.
"""

import argparse
import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
HEAD_ID = "f" * 51 + "00000"  # as the fake provider names its head
FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
STORE_BYTES = 200 << 20


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--head-cpus", type=int, default=0)
    parser.add_argument("--cpu-workers", type=int, default=2, help="the most workers without a GPU")
    parser.add_argument("--gpu-workers", type=int, default=0, help="the most workers with one")
    parser.add_argument("--worker-cpus", type=int, default=1)
    parser.add_argument("--hide-node-types", action="store_true", help="leave the launcher's file empty")
    parser.add_argument("--v2", action="store_true", help="the second autoscaler, which `ray up` starts")
    parser.add_argument("--round-seconds", type=int, default=5)
    parser.add_argument("--idle-minutes", type=float, default=5)
    return parser.parse_args()


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launcher_config(options: argparse.Namespace, port: int) -> dict:
    def node_type(most: int, **resources: int) -> dict:
        return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}

    worker = {"CPU": options.worker_cpus, "object_store_memory": STORE_BYTES}
    provider = {
        "type": "fake_multinode",
        "gcs_address": f"127.0.0.1:{port}",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": options.v2,
    }
    if options.v2:  # it wants a file of defaults for "fake_multinode", which Ray's wheel lacks
        provider |= {"type": "external", "module": FAKE_PROVIDER}
    commands = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    return {
        "cluster_name": "loopback",
        "max_workers": options.cpu_workers + options.gpu_workers,
        "idle_timeout_minutes": options.idle_minutes,
        "upscaling_speed": 1.0,
        "provider": provider,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type(0, CPU=options.head_cpus),
            "cpu": node_type(options.cpu_workers, **worker),
            "gpu": node_type(options.gpu_workers, **worker, GPU=1),
        },
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in commands},
    }


def serve(options: argparse.Namespace, home: Path) -> None:
    port, dashboard = free_port(), free_port()
    config = json.dumps(launcher_config(options, port))
    (home / "autoscaler.yaml").write_text(config)
    # Without this file Ray would ask cloud metadata addresses which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}" if options.hide_node_types else config)
    client = {
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    nodes = {
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_worker_niceness": "0",  # the machine is shared with whatever else runs on it
        "RAY_enable_autoscaler_v2": str(int(options.v2)),
        "AUTOSCALER_UPDATE_INTERVAL_S": str(options.round_seconds),
    }
    if options.v2:
        nodes |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_NODE_TYPE_NAME": "ray.head.default"}
    head = [
        *(
            str(Path(sys.executable).with_name("ray")),
            "start",
            "--head",
            f"--autoscaling-config={home}/autoscaler.yaml",
        ),
        *(f"--num-cpus={options.head_cpus}", "--num-gpus=0", f"--object-store-memory={STORE_BYTES}"),
        *(f"--port={port}", f"--dashboard-port={dashboard}", "--dashboard-host=127.0.0.1"),
        *(f"--dashboard-agent-listen-port={free_port()}", f"--ray-client-server-port={free_port()}"),
        *("--min-worker-port=0", "--max-worker-port=0"),
    ]
    subprocess.run(head, env=os.environ | client | nodes, check=True)
    client["MMTLAB_TEST_HEAD"] = f"127.0.0.1:{port}"
    (options.folder / "logs").unlink(missing_ok=True)
    (options.folder / "logs").symlink_to(home / "ray/session_latest/logs")
    (options.folder / "env.partial").write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in client.items()))
    (options.folder / "env.partial").rename(options.folder / "env")
    while True:  # the namespace's first process inherits every orphan
        os.wait()


def main() -> None:
    options = parse()
    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "env").unlink(missing_ok=True)
    if "MMTLAB_TEST_HOME" in os.environ:
        serve(options, Path(os.environ["MMTLAB_TEST_HOME"]))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:  # short, for Ray's sockets
        inside = subprocess.run([*UNSHARE, sys.executable, *sys.argv], env=os.environ | {"MMTLAB_TEST_HOME": home})
    sys.exit(inside.returncode)


if __name__ == "__main__":
    main()
