"""Pre-trained weights, named by hub id or by folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmtlab.errors import InputError, ResourceError, redact
from mmtlab.exhaustion import exhaustion


def is_open_clip(name: str) -> bool:
    return name.startswith("open_clip:") or (Path(name) / "open_clip_config.json").is_file()


@contextmanager
def finding_weights(name: str) -> Iterator[None]:
    """Load quietly, and turn a library's failure to find or read a model into one message."""
    from safetensors import SafetensorError
    from transformers.utils import logging as transformers_logging

    transformers_logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    try:
        yield
    except (OSError, ValueError, RuntimeError, KeyError, AssertionError, MemoryError, SafetensorError) as error:
        if exhausted := exhaustion(error):
            raise ResourceError(f"Cannot load the model '{name}'. {exhausted}") from None
        cause = redact(error).strip().split("\n")[0][:300]
        raise InputError(
            f"Cannot load the model '{name}': {cause}\nCheck the name and your access, or name a folder that holds it."
        ) from None
    finally:
        logging.disable(logging.NOTSET)


def require_findable(name: str, index_file: str = "config.json") -> None:
    """Refuse a model that is neither on disk nor on the hub, without fetching its weights."""
    if Path(name).is_absolute():
        if not (is_open_clip(name) or (Path(name) / index_file).is_file()):
            raise InputError(f"{name} is not a model folder: it has no {index_file}.")
        return
    from huggingface_hub import constants, hf_hub_download

    repository = name.removeprefix("open_clip:").removeprefix("hf-hub:")
    if is_open_clip(name):
        index_file = "open_clip_config.json"
        if "hf-hub:" not in name:
            from open_clip import get_pretrained_cfg

            if not (weights := get_pretrained_cfg(*repository.partition("/")[::2])):
                raise InputError(f"open_clip has no weights '{repository}'. See open_clip.list_pretrained().")
            repository = "/".join(weights.get("hf_hub", "").split("/")[:2])
    if repository and not any(
        (Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}").glob("snapshots/*/*")
    ):
        with finding_weights(name):
            hf_hub_download(repository, index_file)
