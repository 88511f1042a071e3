"""A tiny CLIP for the toy corpus, trained in seconds and saved as open_clip saves any model."""

import json
import random
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy

from mmtlab import progress
from mmtlab.files import atomic
from mmtlab.toy.corpus import SIZE, all_scenes

CONFIG = {
    "embed_dim": 32,
    "vision_cfg": {
        "image_size": SIZE,
        "patch_size": 16,
        "width": 64,
        "head_width": 16,
        "layers": 2,
        "pool_type": "avg",
    },
    "text_cfg": {"context_length": 14, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


def train_toy_clip(folder: Path, steps: int = 400) -> None:
    """Train on fresh scenes. Most captions tell the noun's sense; the rest are the corpus's ambiguous ones."""
    if folder.exists():
        return
    import open_clip
    from torchvision.transforms.functional import normalize, to_tensor

    torch.manual_seed(0)
    rng, scenes = random.Random(1), all_scenes() * 2
    model = open_clip.CLIP(**CONFIG)
    images = torch.stack([to_tensor(scene.draw(rng)) for scene in scenes])
    images = normalize(images, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    captions = [
        scene.english.replace(scene.sense.word, scene.sense.caption) if rng.random() < 0.8 else scene.english
        for scene in scenes
    ]
    tokens = open_clip.tokenize(captions, context_length=14)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, total_steps=steps, pct_start=0.15, cycle_momentum=False
    )
    with progress.bar("train the toy CLIP", steps, "steps") as bar:
        for _ in range(steps):
            rows = torch.randint(len(scenes), (96,))
            logits = 10 * model.encode_image(images[rows], True) @ model.encode_text(tokens[rows], True).T
            labels = torch.arange(len(rows))
            optimizer.zero_grad()
            (cross_entropy(logits, labels) + cross_entropy(logits.T, labels)).backward()
            optimizer.step()
            schedule.step()
            bar.update()
    with atomic(folder) as partial:
        partial.mkdir()
        (partial / "open_clip_config.json").write_text(json.dumps({"model_cfg": CONFIG}))
        save_file(model.state_dict(), partial / "open_clip_model.safetensors")
