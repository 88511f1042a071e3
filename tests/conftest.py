import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from mmtlab.commands.demo import write_demo
from mmtlab.workspace import Workspace

for name in ("MMTLAB_WORKSPACE", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:  # threads that wait for a busy core cost more than they give
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared(tmp_path_factory) -> Path:
    """A folder that all test processes share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def toy(shared) -> Path:
    """The demo's job file, with its corpus and CLIP beside it."""
    return write_demo(Workspace.at(shared / "toy"))


@pytest.fixture(scope="session")
def trained(toy):
    """Train a method with the demo's recipe, once for all tests."""
    import mmtlab
    from helpers import ONE_LONG_TRAINING

    def run(method: str, *overrides: str) -> dict:
        overrides = (f"method={method}", "tracking.enabled=false", "train.cpus=1", *ONE_LONG_TRAINING, *overrides)
        return mmtlab.run(toy, overrides, workspace=toy.parents[1], inline=True)["runs"][0]

    return run


@pytest.fixture(scope="session")
def data() -> Path:
    folder = Path(os.environ.get("MMTLAB_TEST_DATA") or Path(__file__).parents[2] / "shared/data")
    if not folder.is_dir():
        pytest.skip("the real corpora are absent; point MMTLAB_TEST_DATA at them")
    return folder.resolve()


@pytest.fixture
def small(tmp_path) -> Path:
    """A job on 41 training rows of its own, in a folder that the test may spoil."""
    from helpers import write_small_job

    return write_small_job(tmp_path)
