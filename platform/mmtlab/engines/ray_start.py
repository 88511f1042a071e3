"""Start an embedded Ray that stays on loopback, or join a cluster."""

import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from importlib import import_module
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from mmtlab.cores import usable_cores
from mmtlab.engines.ray_upload import outside_the_upload
from mmtlab.errors import InputError, RunError, redact
from mmtlab.workspace import Workspace

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "256",  # with Tune's one, an autoscaler would add one node at a time
}
LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "RAY_worker_niceness": "0",  # at Ray's 15, a worker all but stops on a core that another program wants
}
# An embedded Ray has no dashboard to show these, and collecting them takes the cores from training.
UNWATCHED = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",  # of the node's load; it has no off switch
}


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _native_errors_to(file: Path) -> Iterator[None]:
    """Ray's C++ code writes straight to descriptor 2. Point that at a file, and keep Python's stderr where it was."""
    with open(os.dup(2), "w", buffering=1, encoding="utf-8") as terminal, file.open("a") as log:
        os.dup2(log.fileno(), 2)
        try:
            with redirect_stderr(terminal if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(terminal.fileno(), 2)


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, if any. A Ray that the caller has started counts as one."""
    running = (ray := sys.modules.get("ray")) and ray.is_initialized()
    address = given or os.environ.get("RAY_ADDRESS") or ("auto" if running else None)
    return None if address == "local" else address


@contextmanager
def ray_session(address: str | None, workspace: Workspace) -> Iterator[Path]:
    """Yields a scratch folder. Ray's messages go to a file under the workspace's logs/."""
    logs = workspace.root / "logs" / f"ray-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    logs.mkdir(parents=True)
    # Not TMPDIR: Ray's socket paths must stay under 107 characters.
    with (
        tempfile.TemporaryDirectory(prefix="mmtlab-", dir="/tmp", ignore_cleanup_errors=True) as scratch,
        _environment(QUIET if address else QUIET | LOCAL),
        _native_errors_to(logs / "driver.log"),
        outside_the_upload(Path(scratch), joins=bool(address)) as runtime_env,
    ):
        import ray
        import ray.data
        import ray.tune

        handler = logging.FileHandler(logs / "driver.log")
        for name in ("ray", "ray.data", "ray.train", "ray.tune"):
            logging.getLogger(name).handlers = [handler]
            logging.getLogger(name).propagate = False
        if ray.is_initialized():
            yield Path(scratch)
            return
        try:
            on_terminate = signal.getsignal(signal.SIGTERM)
            if address:
                _join(address, runtime_env)
            else:
                _embed(Path(scratch))
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray's own prints a stack dump
            yield Path(scratch)
        except Exception:
            if (own := Path(scratch, "ray/session_latest/logs")).exists():
                for file in own.glob("*.err"):
                    shutil.copy(file, logs)
            raise
        finally:
            ray.shutdown()
            handler.close()


def _join(address: str, runtime_env: dict[str, Any]) -> None:
    import ray

    if "://" in address:
        raise InputError(f"'{redact(address)}' is not HOST:PORT. To reach a remote cluster, use `ray job submit`.")
    try:
        ray.init(address, runtime_env=runtime_env or None, log_to_driver=False, configure_logging=False)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}") from None


def _stay_on_loopback() -> None:
    """Ray reads LOCAL when it is imported, which the caller may have done already. No public call sets it later."""
    import ray

    with suppress(ImportError):
        import_module("ray._private.ray_constants").ENABLE_RAY_CLUSTER = False  # type: ignore[attr-defined]
    if not ip_address(address := ray.util.get_node_ip_address()).is_loopback:
        raise RunError(
            f"Ray {ray.__version__} would listen on {address}, not on loopback alone, so it was not started. "
            "Use --inline, or install the Ray version in constraints.txt."
        )


def _embed(scratch: Path) -> None:
    import ray

    _stay_on_loopback()
    # Ray asks cloud metadata addresses which cloud it is on, unless it finds this file in its home folder.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    workers = {"env_vars": {"HOME": str(Path.home())}}
    with _environment(UNWATCHED | {"HOME": str(scratch), "RAY_TMPDIR": str(scratch)}):
        ray.init(
            "local",
            num_cpus=None if usable_cores() == os.cpu_count() else usable_cores(),  # Ray knows quotas, not affinity
            include_dashboard=False,
            log_to_driver=False,
            configure_logging=False,
            object_store_memory=1 << 29,  # no image or feature goes through it
            runtime_env=workers,
        )
