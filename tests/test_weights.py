"""Loading pre-trained weights: folders as users download them, and failures that name their true cause."""

import errno
import os

import pytest
import torch

import tiny_models
from mmtlab.errors import InputError, ResourceError
from mmtlab.hub import finding_weights
from mmtlab.vision.painter import Painter
from mmtlab.vision.recipes import Recipe


def test_an_sdxl_folder_with_only_fp16_files_draws_the_same_image(tmp_path):
    tiny_models.sdxl(tmp_path)
    recipe = Recipe(str(tmp_path / "base"), str(tmp_path / "refiner"), steps=4, size=16)

    def draw() -> bytes:
        return Painter(recipe, torch.device("cpu")).draw(["a red square"])[0].tobytes()

    expected = draw()
    for model in ("base", "refiner"):  # one at a time, because each folder decides for itself
        for file in list(tmp_path.glob(f"{model}/*/*.safetensors")):
            file.rename(file.with_suffix(".fp16.safetensors"))
        assert draw() == expected


def raise_within(error: Exception) -> None:
    """As transformers and diffusers report a failed load."""
    try:
        raise error
    except Exception as cause:
        raise OSError("Unable to load weights from checkpoint file") from cause


@pytest.mark.parametrize(
    ("load", "words"),
    [
        (lambda: torch.empty(1 << 60, dtype=torch.uint8), "The machine ran out of memory"),
        (lambda: bytearray(1 << 60), "The machine ran out of memory"),
        (lambda: raise_within(torch.OutOfMemoryError("CUDA out of memory.")), "The GPU ran out of memory"),
        (lambda: raise_within(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))), "No space left"),
    ],
)
def test_a_full_machine_is_not_blamed_on_the_models_name(load, words):
    with pytest.raises(ResourceError, match=words) as caught, finding_weights("some/model"):
        load()
    assert "some/model" in str(caught.value) and "Check the name" not in str(caught.value)


def test_cut_weights_are_bad_input(tmp_path):
    tiny_models.sdxl(tmp_path)
    weights = tmp_path / "base/text_encoder/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(InputError, match="Cannot load the model"):
        Painter(Recipe(str(tmp_path / "base")), torch.device("cpu"))
