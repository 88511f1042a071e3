"""`train.compile` changes how a step is computed, and not what it computes."""

import shutil

import numpy as np
import pytest
import torch

from helpers import examples_of, network_of
from mmtlab.job.settings import Loss
from mmtlab.model.compiling import compiling
from mmtlab.model.objective import objective


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler on a CPU")
def test_the_compiled_step_has_the_plain_ones_loss_and_gradients():
    network = network_of(None)
    batch = examples_of().batch(np.arange(7))
    loss = Loss(second_pass="dropout", kl=1)

    def step(compiled: bool):
        with compiling(compiled):
            value = objective(network, batch, torch.ones(2), loss, fixed_shapes=True)["loss"]
        return value, torch.autograd.grad(value, list(network.parameters()))

    plain = step(compiled=False)
    with torch.profiler.profile() as profile:
        fused = step(compiled=True)

    assert any("Torch-Compiled Region" in event.name for event in profile.events())
    torch.testing.assert_close(fused, plain, rtol=1e-3, atol=1e-4)
