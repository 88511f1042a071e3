"""What both kinds of pre-trained backbone do with a published transformers model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig

from mmtlab.corpus.digests import content_key
from mmtlab.errors import InputError
from mmtlab.files import fingerprint, visible_files
from mmtlab.hub import finding_weights
from mmtlab.job.settings import Pretrained
from mmtlab.model.card import Base
from mmtlab.model.interfaces import AfterLayer
from mmtlab.model.kernels import Dropout, Linear

Bases = Mapping[str, Base]  # by the setting that names each: `model`, or `encoder` and `decoder`


def bases_of(settings: Pretrained) -> dict[str, Base]:
    """Each named model as it is now."""
    return {part: Base(name=name, revision=_revision(name, settings.revision)) for part, name in settings.parts.items()}


def _revision(name: str, wanted: str | None = None) -> str:
    """A hub model's commit, or the digest of a folder's weights."""
    if Path(name).is_absolute():
        weights = [file for file in visible_files(Path(name)) if file.suffix in (".safetensors", ".bin")]
        return fingerprint(list(map(content_key, weights)))
    from huggingface_hub import hf_hub_download

    with finding_weights(name):
        return Path(hf_hub_download(name, "config.json", revision=wanted)).parent.name


def require_as_trained(base: Base) -> None:
    """The hub keeps each commit, but a folder can change or go."""
    if Path(base.name).is_absolute() and _revision(base.name) != base.revision:
        raise InputError(
            f"This model holds only what was trained on top of {base.name}, which has since changed or gone. "
            "Put that model back, or name a copy of it under `bases` in model.json."
        )


def load_published(loader: Any, name: str, base: Base | None) -> Any:
    """The model with `base`'s weights. Without one, only the config under `name` is read, and they are random."""
    options = {"trust_remote_code": False, "dtype": torch.float32}
    with finding_weights(base.name if base else name):
        if base:
            model = loader.from_pretrained(base.name, revision=base.revision, **options)
        else:
            model = loader.from_config(AutoConfig.from_pretrained(name, trust_remote_code=False), **options)
    _use_own_kernels(model)
    return model


def _use_own_kernels(model: nn.Module) -> None:
    """Our dropout and our linear layer compute what PyTorch's do, and are faster on a CPU."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Dropout:
                setattr(module, name, Dropout(child.p))
            elif type(child) is nn.Linear:
                child.__class__ = Linear  # in place, since its weight may be tied to an embedding


def choose_weights(model: Any, settings: Pretrained) -> None:
    """Leave all of the model's weights to train, or only new adapters, or none."""
    if settings.gradient_checkpointing:
        model.activation_checkpointing_enable()
    if settings.keeps_base:
        model.requires_grad_(False)
    if rank := settings.lora_rank:
        from peft import LoraConfig, inject_adapter_in_model

        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), model)


@contextmanager
def without_adapters(model: nn.Module) -> Iterator[None]:
    """Compute with the published weights alone, and without dropout."""
    layers: list[Any] = [module for module in model.modules() if hasattr(module, "lora_A")]
    was_training = model.training
    model.eval()
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)
        model.train(was_training)


class _Followed(nn.Module):
    """A layer and what acts after it. A hook would lie inside the layer's checkpoint, and be gone when that reruns."""

    def __init__(self, layer: nn.Module, number: int, after_layer: AfterLayer) -> None:
        super().__init__()
        self.layer = layer
        self.number = number
        self.after_layer = after_layer

    def forward(self, *arguments: Any, **options: Any) -> Any:
        output = self.layer(*arguments, **options)
        if isinstance(output, tuple):
            return self.after_layer(output[0], self.number), *output[1:]
        return self.after_layer(output, self.number)


def run_encoder(encoder: Any, embedded: Tensor, mask: Tensor, after_layer: AfterLayer | None) -> Tensor:
    """The last states of a transformers encoder, with `after_layer` acting on each layer's output."""

    def run() -> Tensor:
        return encoder(inputs_embeds=embedded, attention_mask=mask.long()).last_hidden_state

    if after_layer is None:
        return run()
    path, layers = next((path, module) for path, module in encoder.named_modules() if isinstance(module, nn.ModuleList))
    followed = [_Followed(layer, number, after_layer) for number, layer in enumerate(layers)]
    encoder.set_submodule(path, nn.ModuleList(followed))
    try:
        return run()
    finally:
        encoder.set_submodule(path, layers)


def embed_source(encoder: Any, source: Tensor) -> Tensor:
    """Some families scale in the embedding, and others, as Marian, only when the encoder looks the ids up itself."""
    return encoder.get_input_embeddings()(source) * getattr(encoder, "embed_scale", 1)
