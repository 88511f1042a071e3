import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import mmtlab
import tiny_models
from helpers import CPU, run_inline, with_clip
from mmtlab import InputError, RunError
from mmtlab.commands.check import check
from mmtlab.job.load import load_jobs
from mmtlab.job.settings import Gate, Imagine
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.gate import GateVectors
from mmtlab.vision.painter import Painter
from mmtlab.vision.pictures import Pictures, wrong_pairing
from mmtlab.vision.recipes import recipe_of
from mmtlab.vision.retrieval import by_caption
from mmtlab.vision.store import FeatureStore
from mmtlab.vision.table import FeatureTable, ready_features
from mmtlab.workspace import Workspace


@given(st.lists(st.lists(st.integers(0, 20), min_size=1, unique=True), min_size=1, max_size=4), st.randoms())
def test_the_store_returns_what_was_put_in(shards, rng):
    values = torch.arange(21 * 6).view(21, 2, 3).half()
    with tempfile.TemporaryDirectory() as folder:
        store = FeatureStore(Workspace.at(folder), "encoder", "patches")
        for shard in shards:
            store.put(list(map(str, shard)), values[shard])
        stored = [key for shard in shards for key in shard]
        asked = rng.choices(stored, k=9)
        table = store.table(list(map(str, asked)))
        assert torch.equal(table.whole(), values[asked])
        assert store.missing(map(str, range(21))) == [str(key) for key in range(21) if key not in stored]


@given(st.lists(st.integers(1, 3), min_size=4, max_size=20), st.integers(0, 99))
def test_a_shuffle_leaves_no_row_its_image(sizes, seed):
    identity = np.repeat(np.arange(len(sizes)), sizes)
    order = wrong_pairing(identity, seed)
    assert sorted(order) == list(range(len(identity))) and (identity[order] != identity).all()


def test_a_shuffle_recomputes_the_gate():
    table, unit = FeatureTable.of(torch.eye(4)[:, None]), torch.eye(4)
    pictures = Pictures(table, np.arange(4), table, Gate(gamma=50, epsilon=0), GateVectors(unit, unit, unit))
    assert [set(p.alpha.round(2)) for p in (pictures, pictures.shuffled(0, False), pictures.shuffled(0, True))] == [
        {0.5},
        {1},
        {0.5},
    ]


def test_retrieval_takes_the_nearest_caption_but_never_the_own_image():
    pool = [("a red dog runs", "x"), ("a red dog runs fast", "x"), ("a dog sleeps", "y"), ("two men cook", "z")]
    assert by_caption([("a red dog runs", "x"), ("a red dog runs", "new"), ("men cook rice", "new")], pool) == [2, 0, 3]


@pytest.mark.parametrize("family", ["vit", "vit_mae", "beit", "swin", "detr", "resnet", "blip", "blip2", "dinov2"])
def test_each_encoder_family(tmp_path, family):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 255, (*size, 3), np.uint8)) for size in ((40, 60), (70, 30))]
    folder = str(tiny_models.image_encoder(family, tmp_path))
    both, alone = (
        load_encoder(folder, CPU).images(some, ["patches", "pooled", "embedding"]) for some in (images, images[1:])
    )
    assert both["patches"].shape == (2, 16, 16) and both["pooled"].shape == (2, 1, 16)
    has_none_of_its_own = family in ("vit_mae", "detr", "resnet", "swin")
    assert torch.allclose(both["embedding"], both["pooled"], atol=0.01) == has_none_of_its_own
    torch.testing.assert_close(both["patches"][1:], alone["patches"], atol=0.01, rtol=0.01)
    assert not torch.equal(*both["patches"])


def test_absent_weights_are_an_error_unless_random_ones_are_asked_for(small, toy):
    bare = small.parent / "bare"
    shutil.copytree(toy.parent / "clip", bare, ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(InputError, match="Cannot load the model"):
        run_inline(small, "method=gated", f"vision.encoder={bare}")
    with pytest.raises(InputError, match="open_clip has no weights"):
        run_inline(small, "method=gated", "vision.encoder=open_clip:ViT-L-14/nobody")
    run = run_inline(small, "method=gated", f"vision.encoder={bare}", "vision.random_weights=true")["runs"][0]
    assert "random weights" in " ".join(run["notes"])


def test_each_distinct_image_is_encoded_once(small, toy):
    def extracted(*overrides):
        return run_inline(small, "method=selective", *with_clip(toy), *overrides, until="extract")["work"][
            "items_extracted"
        ]

    images = small.parent / "images"
    shutil.copy(images / "train0.png", images / "train1.png")
    (images / "._train0.png").write_text("macOS")
    assert (extracted(), extracted("seed=2")) == (53, 0)
    stamp = (images / "test0.png").stat()
    Image.new("RGB", (9, 9), "red").save(images / "test0.png")
    os.utime(images / "test0.png", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert extracted() == 1


@pytest.mark.parametrize("generator", ["sdxl", "turbo", "sd15"])
def test_an_image_depends_on_its_prompt_alone(tmp_path, generator):
    tiny_models.sdxl(tmp_path)
    model = tiny_models.stable_diffusion(tmp_path / "sd") if generator == "sd15" else tmp_path / "base"
    refiner = str(tmp_path / "refiner") if generator == "sdxl" else None
    painter = Painter(recipe_of(Imagine(generator=generator, model=str(model), refiner=refiner, steps=4, size=16)), CPU)
    cat, dog, alone = (
        np.asarray(image, int) for image in (*painter.draw(["a cat", "a dog"]), *painter.draw(["a dog"]))
    )
    assert dog.shape == (16, 16, 3) and abs(dog - alone).max() <= 1 < abs(dog - cat).max()
    assert painter.too_long(["a cat", "a " * 100]) == 1


def test_nan_is_never_kept_as_an_image(small, toy):
    with pytest.raises(RunError, match="NaN"):
        run_inline(small, "method=imco", *with_clip(toy), *tiny_models.sdxl(small.parent, broken=True))
    assert not list(small.parent.glob("workspace/images/**/*.png"))


def test_preview_shows_eight_images_and_keeps_them(small, toy):
    jobs = load_jobs(small, ["method=imco", *with_clip(toy), *tiny_models.sdxl(small.parent)])
    first = check(jobs, Workspace.at(small.parent), preview=True).plain()
    preview = first["preview"]
    assert Path(preview["page"]).read_text().count("<img") == 16 and preview["projected_seconds"] > 0
    assert preview["gate_true_over_false"] > 0.8 and "chance is 50%" in preview["summary"]
    assert all(set(row["numbers"]) == {"cosine_real", "cosine_drawn", "alpha"} for row in preview["rows"])
    assert check(jobs, Workspace.at(small.parent)).images_to_draw == first["images_to_draw"] - 8


def test_a_folder_of_drawn_images(small, toy):
    overrides = [
        "method=imco",
        *with_clip(toy),
        "imagine.generator=folder",
        f"imagine.folder={small.parent}/made",
        "data.only_tests=[]",
    ]
    for split, count in (("train", 41), ("valid", 5)):
        (small.parent / "made" / split).mkdir(parents=True)
        for row in range(1, count + 1):
            Image.new("RGB", (9, 9), (row, 0, 0)).save(small.parent / f"made/{split}/{row:03d}.png")
    with pytest.raises(InputError, match="valid: 1 of 6.*valid/6.png"):
        run_inline(small, *overrides)
    Image.new("RGB", (9, 9)).save(small.parent / "made/valid/6.jpg")
    assert "shuffled_both" in run_inline(small, *overrides)["runs"][0]["probes"]["valid"]


@pytest.mark.parametrize(
    ("suffix", "shape", "expected"), [("npy", (8,), (1, 8)), ("npy", (8, 2, 2), (4, 8)), ("pth", (3, 8), (3, 8))]
)
def test_ready_features(small, suffix, shape, expected):
    files = {split: small.parent / f"{split}.{suffix}" for split in ("train", "valid", "mine")}
    for file, rows in zip(files.values(), (41, 6, 7), strict=True):
        features = torch.randn(rows, *shape).half()
        np.save(file, features.numpy()) if suffix == "npy" else torch.save(features, file)
    shutil.rmtree(small.parent / "images")
    assert ready_features(files["mine"], 7).shape[1:] == expected
    overrides = ["method=selective", *(f"vision.features.{split}={file}" for split, file in files.items())]
    run = run_inline(small, *overrides)["runs"][0]
    sources = [line.split("\t")[0] for line in (small.parent / "test.tsv").read_text().splitlines()[1:]]
    assert (
        mmtlab.load(run["model"]).translate(sources, features=files["mine"])
        == Path(run["translations"]["mine"]).read_text().splitlines()
    )
    with pytest.raises(InputError, match="features for 7 rows, but the text has 6"):
        run_inline(small, *overrides, f"vision.features.valid={files['mine']}")


@pytest.mark.parametrize("suffix", ["npy", "pth"])
def test_a_feature_file_cannot_run_code(tmp_path, suffix):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = tmp_path / f"features.{suffix}"
    np.save(file, np.array([MakesFolder()])) if suffix == "npy" else torch.save(MakesFolder(), file)
    with pytest.raises(InputError, match="one array"):
        ready_features(file, 1)
    assert not (tmp_path / "ran").exists()
