"""Faster forms of transformers' image encoders on a CPU, which keep each image's features within cosine 0.999.

bf16 is used only where real weights have shown that it keeps that cosine. SigLIP's blocks do not: among 256
photographs, the worst one's patches fell to 0.994.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from mmtlab.precision import has_bf16
from mmtlab.products import product

FP32_STAGES = 2  # of a ResNet. With its first stage in bf16 too, ResNet-50's patches fall to cosine 0.996.


class _FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)


def tune_for_cpu(model: Any, family: str) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FrozenLinear
        if isinstance(module, nn.MultiheadAttention) and module.batch_first:
            module.register_forward_pre_hook(_positions_first_in_memory)
    if family == "resnet":
        _fold_norms(model)
    if family == "resnet" and has_bf16(torch.device("cpu")):
        for stage in model.encoder.stages[FP32_STAGES:]:
            _compute_in_bf16(stage)


def _fold_norms(resnet: nn.Module) -> None:
    """A frozen batch norm is a scale and a shift, which the convolution before it can apply."""
    for layer in list(resnet.modules()):
        if isinstance(convolution := getattr(layer, "convolution", None), nn.Conv2d):
            layer.convolution = fuse_conv_bn_eval(convolution, layer.get_submodule("normalization"))  # type: ignore[arg-type]
            layer.normalization = nn.Identity()


def _compute_in_bf16(module: nn.Module) -> None:
    module.bfloat16().register_forward_pre_hook(lambda _, inputs: tuple(x.bfloat16() for x in inputs))


def _positions_first_in_memory(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """PyTorch's attention transposes its inputs, and in any other layout then copies its weights for each position."""
    return tuple(x.transpose(0, 1).contiguous().transpose(0, 1) for x in inputs)
