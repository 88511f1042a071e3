"""Image-text models as encoder, gate and retriever."""

import json
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import normalize
from torch.testing import assert_close

import mmtlab
import tiny_models
from helpers import CPU, ROOT, rows_of, run_inline, with_clip
from mmtlab import InputError
from mmtlab.job.settings import Vision
from mmtlab.job.space import load_space
from mmtlab.toy.clip import CONFIG
from mmtlab.vision.encoders import load_encoder
from mmtlab.vision.gate import true_over_false
from mmtlab.vision.kinds import feature_kind
from mmtlab.vision.retrieval import by_similarity

SENTENCES = ["There is a red bat.", "A crane."]
CLOSE = {"atol": 0.01, "rtol": 0.01, "check_dtype": False}
TOWERS = {
    "vit": CONFIG["vision_cfg"],
    "attention_pool": {**CONFIG["vision_cfg"], "pool_type": "tok", "attentional_pool": True, "attn_pooler_heads": 2},
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
    "timm_vit": {"image_size": 160, "timm_model_name": "test_vit", "timm_pool": "map", "timm_proj": "none"},
    "timm_convnext": {"image_size": 64, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"},
}


@pytest.fixture
def images():
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(0, 255, (48, 48, 3), np.uint8)) for _ in range(2)]


@pytest.mark.parametrize("family", ["clip", "siglip", "siglip2"])
@torch.no_grad()
def test_a_transformers_model_gives_its_own_embeddings(tmp_path, images, family):
    folder = str(tiny_models.image_text_model(family, tmp_path))
    encoder = load_encoder(folder, CPU)
    ours = encoder.images(images, ["embedding", "unit_pooled", "pooled", "patches", "unit_patches"])
    padding = {"padding": True} if family == "clip" else {"padding": "max_length", "return_attention_mask": False}
    text = hf.AutoTokenizer.from_pretrained(folder)(SENTENCES, return_tensors="pt", truncation=True, **padding)
    theirs = hf.AutoModel.from_pretrained(folder)(**text, **encoder.processor(images, return_tensors="pt"))
    assert_close(normalize(ours["embedding"][:, 0].float()), theirs.image_embeds, **CLOSE)
    assert_close(ours["unit_pooled"], theirs.image_embeds, **CLOSE)
    assert_close(encoder.texts(SENTENCES), theirs.text_embeds, **CLOSE)
    assert_close(ours["pooled"], ours["patches"].mean(1, keepdim=True), **CLOSE)  # what stored models were trained on
    assert ours["unit_patches"].shape == theirs.text_embeds.shape


@pytest.mark.parametrize("tower", TOWERS)
@torch.no_grad()
def test_an_open_clip_model_gives_its_own_embeddings(tmp_path, images, tower):
    config = CONFIG | {"vision_cfg": TOWERS[tower], "embed_dim": 64}
    model = open_clip.CLIP(**config).eval()
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(model.state_dict(), tmp_path / "open_clip_model.safetensors")
    encoder = load_encoder(str(tmp_path), CPU)
    ours = encoder.images(images, ["pooled", "grid2"])
    assert_close(ours["pooled"][:, 0], model.encode_image(torch.stack(list(map(encoder.pixels, images)))), **CLOSE)
    assert ours["grid2"].shape[:2] == (2, 4) and encoder.texts(SENTENCES).shape == (2, 64)


def test_a_grid_averages_neighbouring_patches(tmp_path, images):
    encoder = load_encoder(str(tiny_models.image_encoder("vit", tmp_path)), CPU)
    features = encoder.images(images, ["patches", "grid2"])
    assert_close(features["grid2"][:, 1], features["patches"][:, [2, 3, 6, 7]].mean(1), **CLOSE)
    with pytest.raises(InputError, match="vision.grid is 5"):
        encoder.images(images, ["grid5"])


def test_pooled_features_keep_their_stored_name_only_where_their_meaning_is_the_same(tmp_path):
    resnet = str(tiny_models.image_encoder("resnet", tmp_path))
    names = ["microsoft/resnet-50", resnet, "open_clip:ViT-B-32/openai", "google/siglip-base-patch16-224"]
    assert [feature_kind(Vision(encoder=name, pooled=True)) for name in names] == ["pooled"] * 3 + ["embedding"]


def test_a_stored_pooled_model_still_reads_the_mean_of_the_patches(small):
    siglip = tiny_models.image_text_model("siglip", small.parent / "siglip")
    overrides = ["method=gated", f"vision.encoder={siglip}", "vision.pooled=mean"]
    run = run_inline(small, *overrides)["runs"][0]
    rows, file = rows_of(run), Path(run["model"], "model.json")

    def scores():
        return mmtlab.load(run["model"]).log_probs(rows["sources"], rows["references"], rows["real_images"])

    on_the_mean, card = scores(), json.loads(file.read_text())
    del card["feature_kind"], card["vision"]["grid"]
    file.write_text(json.dumps(card | {"vision": card["vision"] | {"pooled": True}}))
    assert scores() == pytest.approx(on_the_mean, abs=1e-3)


def test_siglip_as_encoder_gate_and_retriever(small):
    siglip = tiny_models.image_text_model("siglip", small.parent / "siglip")
    overrides = [f"{key}={siglip}" for key in ("vision.encoder", "gate.encoder", "imagine.retriever")]
    result = run_inline(small, "method=imco", "imagine.generator=retrieval", *overrides)
    (run,) = result["runs"]
    rows = rows_of(run)
    assert any("above another's" in note for note in run["notes"])
    model = mmtlab.load(run["model"])
    assert model.translate(rows["sources"], rows["real_images"], drawn=rows["drawn_images"]) == rows["hypotheses"]

    encoder, pool = load_encoder(str(siglip), CPU), sorted(map(str, small.parent.glob("images/train*")))
    cosines = encoder.texts(rows["sources"]).float() @ encoder.images(pool, ["unit_pooled"])["unit_pooled"].float().T
    chosen = cosines[range(7), [pool.index(image) for image in rows["drawn_images"]]]
    assert_close(chosen, cosines.amax(1), atol=0.002, rtol=0)


def test_a_gate_without_a_text_encoder_is_refused_before_anything_is_encoded(small, toy):
    vit = tiny_models.image_encoder("vit", small.parent / "vit")
    with pytest.raises(InputError, match="has no text encoder"):
        run_inline(small, "method=imco", *with_clip(toy), f"gate.encoder={vit}")
    assert not list(small.parent.glob("workspace/features/*/*/*"))


def test_retrieval_by_similarity_never_takes_the_own_image():
    vectors = np.array([[1, 0], [1, 0], [0.8, 0.6], [0, 1]])
    assert by_similarity(vectors[[0, 0, 3]], ["x", "new", "y"], vectors, ["x", "x", "y", "z"]) == [2, 0, 3]


def test_how_well_a_gate_tells_true_pairs_from_false():
    unit, identity = torch.eye(3), np.arange(3)
    shares = [true_over_false(images, unit, identity).mean() for images in (unit, torch.ones(3, 3), -unit)]
    assert shares == [1, 0.5, 0] and not len(true_over_false(unit, unit, np.zeros(3)))


def cosines_after(trained, *overrides):
    run = trained("imco", "train.max_updates=150", *overrides)
    found = json.loads(Path(run["dir"], "results.json").read_text())["diagnostics"]["valid"]
    return [found[f"cosine_{name}_after_ot"]["mean"] for name in ("paired", "unrelated")]


def test_transport_cannot_make_unrelated_images_alike_at_any_weight_that_is_swept(trained):
    """A picture that is retrieved from two words is unrelated to the real one, which is where transport collapses."""
    swept = load_space(ROOT / "search_spaces/imco.yaml")["loss.ot"]
    unrelated = "data.mask.keep_first=2"
    for weight in (swept.low, swept.high):
        assert cosines_after(trained, unrelated, f"loss.ot={weight}")[1] < 0.5
    long_enough = unrelated, f"loss.ot={swept.high}", "loss.itc=0", "train.max_updates=300"  # ITC delays a collapse
    assert cosines_after(trained, *long_enough)[1] < 0.5
    assert cosines_after(trained, *long_enough, "loss.ot_spread=0")[1] > 0.9


def test_transport_draws_true_pairs_together(trained):
    assert cosines_after(trained, "loss.ot=1")[0] > cosines_after(trained, "loss.ot=0")[0] + 0.05
