"""A folder's patch features from an open_clip model with random weights, by a DataLoader loop. Prints their number."""

import sys
from collections.abc import Callable
from pathlib import Path

import open_clip
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset


class Photographs(Dataset):
    def __init__(self, folder: Path, transform: Callable[[Image.Image], Tensor]) -> None:
        self.files = sorted(folder.glob("*.jpg"))
        self.transform = transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Tensor:
        return self.transform(Image.open(self.files[index]))


@torch.inference_mode()
def extract(encoder: str, folder: str, output: str) -> int:
    gpu = torch.cuda.is_available()
    device = torch.device("cuda" if gpu else "cpu")
    dtype = torch.float16 if gpu else torch.float32
    name = f"local-dir:{encoder}" if Path(encoder).is_absolute() else encoder.removeprefix("open_clip:").split("/")[0]
    model, _, transform = open_clip.create_model_and_transforms(name, load_weights=False)
    model.eval().to(device, dtype)
    parts = []
    for pixels in DataLoader(Photographs(Path(folder), transform), 32, num_workers=4 if gpu else 0, pin_memory=gpu):
        layers = model.forward_intermediates(
            pixels.to(device, dtype), image_indices=1, normalize_intermediates=True, image_output_fmt="NLC"
        )
        parts.append((layers["image_intermediates"][-1] @ model.visual.proj).half().cpu())
    features = torch.cat(parts)  # (images, patches, width)
    torch.save(features, output)
    return len(features)


if __name__ == "__main__":
    print(extract(*sys.argv[1:]))
