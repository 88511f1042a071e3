"""A folder's patch features from a transformers model, by a batched fp32 DataLoader loop."""

import sys
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import AutoImageProcessor, AutoModel


@torch.inference_mode()
def extract(encoder: str, folder: str, output: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor, whole = AutoImageProcessor.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    model = getattr(whole, "vision_model", whole).to(device)

    def pixels_of(files: list[Path]) -> Tensor:
        return processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")["pixel_values"]

    parts = []
    for pixels in DataLoader(sorted(Path(folder).glob("*.jpg")), batch_size=32, collate_fn=pixels_of):
        states = model(pixel_values=pixels.to(device)).last_hidden_state
        parts.append((states.flatten(2).mT if states.ndim == 4 else states).half().cpu())
    torch.save(torch.cat(parts), output)  # (images, patches, width)


if __name__ == "__main__":
    extract(*sys.argv[1:])
