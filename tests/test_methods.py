"""Every method learns the toy corpus, and sees nothing that it should not."""

import json
import shutil
from pathlib import Path

import pytest

import mmtlab
import tiny_models
from helpers import FROM_SCRATCH, INTO_ENGLISH, assert_same_weights, run_inline, weights_of, with_clip


@pytest.mark.parametrize("method", [*FROM_SCRATCH, "imco_pretrained"])
def test_every_preset_on_the_ambiguous_words(trained, toy, method, tmp_path):
    overrides = []
    if method == "imco_pretrained":
        overrides = [
            f"pretrained.{side}={tiny_models.language_model(family, tmp_path / side)}"
            for side, family in (("encoder", "mt5"), ("decoder", "llama"))
        ]
        overrides += [
            "fusion={blocks: 1, queries: 4, width: 64}",
            "train.batch_sentences=48",
            "train.max_epochs=null",
            "train.lr=0.01",
            "pretrained.gradient_checkpointing=false",
        ]
    if method == "sammt":
        # Its KL ties the pass on the real image to that on the drawn one, so a retrieved picture, which has the
        # wrong sense half the time, holds it near chance. It gets what it assumes: a drawing that agrees.
        for image in (toy.parent / "corpus/images").iterdir():
            split, index = image.stem.split("-")
            (tmp_path / split).mkdir(exist_ok=True)
            (tmp_path / split / f"{int(index) + 1}.png").symlink_to(image)
        overrides = ["imagine.generator=folder", f"imagine.folder={tmp_path}"]
    run = trained(method, *overrides)
    right = run["scores"]["test"]["word_accuracy"]
    if method in ("transformer", "rdrop"):
        assert right == pytest.approx(50, abs=3) and run["scores"]["test"]["bleu"] > 60
    else:
        assert right >= (90 if method == "imco" else 70)
        assert run["probes"]["test"]["shuffled"]["word_accuracy"] < 62


def test_the_permuted_control_learns_nothing_from_images(trained):
    assert trained("gated", "vision.permuted=true")["scores"]["test"]["word_accuracy"] < 62


def test_one_imco_model_translates_four_ways(trained):
    probes = trained("imco", "evaluate.probes=[no_image,real_only,drawn_only]", "evaluate.shuffles=2")["probes"]["test"]
    accuracy = {name: probe["word_accuracy"] for name, probe in probes.items()}
    assert accuracy.pop("real_only") > 85 and set(accuracy) == {"shuffled", "shuffled_both", "no_image", "drawn_only"}
    assert max(accuracy.values()) < 62


@pytest.mark.parametrize(
    ("method", "switch", "terms"),
    [
        ("imco", "seed=1", {"kl", "ot", "itc"}),
        ("imco", "loss.ot_solver=relaxed", {"kl", "ot", "itc"}),
        ("imco", "gate.pooled=false", {"kl", "ot", "itc"}),
        ("imco", "fusion.resampler=false", {"kl", "ot", "itc"}),
        ("imco", "loss.ot=0", {"kl", "itc"}),
        ("imco", "loss={second_pass: none, itc: 0}", {"ot"}),
        ("imco", "vision.images=real", {"kl", "itc"}),
        ("imco", "vision.images=drawn", {"kl", "itc"}),
        ("easy2hard", "fusion.local_step=false", set()),
        ("easy2hard", "fusion.global_step=false", set()),
        ("easy2hard", "fusion.form=printed", set()),
    ],
)
def test_ablations_train_with_the_right_terms(small, toy, method, switch, terms):
    run = run_inline(small, f"method={method}", switch, *with_clip(toy))["runs"][0]
    history = json.loads(Path(run["dir"], "training.json").read_text())["history"]
    assert history[-1].keys() & {"kl", "ot", "itc"} == terms and history[-1]["nll"] < history[0]["nll"]


@pytest.mark.parametrize("generator", ["retrieval", "sdxl"])
def test_references_and_masked_words_cannot_change_a_translation(small, toy, generator):
    overrides = ["method=imco", "data.mask.colors=true", "train.max_updates=40", *with_clip(toy)]
    overrides += tiny_models.sdxl(small.parent) if generator == "sdxl" else []
    before = run_inline(small, *overrides)["runs"][0]
    for name in ("train.tsv", "test.tsv"):
        rows = [line.split("\t") for line in (small.parent / name).read_text().splitlines()]
        for row in rows[1:]:
            row[0] = row[0].replace(" red ", " pink ").replace(" blue ", " red ")
            row[1] = "etwas ganz anderes" if name == "test.tsv" else row[1]
        (small.parent / name).write_text("\n".join(map("\t".join, rows)))
    after = run_inline(small, *overrides, workspace=small.parent / "fresh")["runs"][0]
    assert_same_weights(before, after)
    assert Path(before["translations"]["mine"]).read_text() == Path(after["translations"]["mine"]).read_text()


def test_prompts_into_english_never_come_from_the_reference(small, toy):
    overrides = ["method=imco", *INTO_ENGLISH, *with_clip(toy), *tiny_models.sdxl(small.parent)]
    run = run_inline(small, *overrides)["runs"][0]
    (file,) = small.parent.glob("workspace/runs/prompter-*/prompts-*.json")
    sources = [line.split("\t")[0] for line in (small.parent / "test.tsv").read_text().splitlines()[1:]]
    assert json.loads(file.read_text())["mine"] == mmtlab.load(file.parent).translate(sources)
    images = [small.parent / f"images/test{row}.png" for row in range(7)]
    assert (
        mmtlab.load(run["model"]).translate(sources, images, draw=True)
        == Path(run["translations"]["mine"]).read_text().splitlines()
    )


@pytest.mark.parametrize("lora", [0, 4])
def test_mbart_with_qwen2(small, toy, lora):
    folders = {
        side: tiny_models.language_model(family, small.parent / side)
        for side, family in (("encoder", "mbart"), ("decoder", "qwen2"))
    }
    overrides = [
        "method=imco_pretrained",
        "fusion={blocks: 1, queries: 2, width: 16}",
        "train.lr=0.01",
        f"pretrained.lora_rank={lora}",
    ]
    overrides += [
        *with_clip(toy),
        *(f"pretrained.{side}={folder}" for side, folder in folders.items()),
        "evaluate.probes=real_only",
    ]
    run = run_inline(small, *overrides)["runs"][0]
    history = json.loads(Path(run["dir"], "training.json").read_text())["history"]
    assert history[-1]["valid_nll"] < history[0]["valid_nll"] and {"kl", "ot", "itc"} < history[0].keys()
    if lora:  # the folder names its bases, and holds none of their weights
        assert all(".lora_" in name for name in weights_of(run) if name.startswith(("backbone.enc", "backbone.dec")))
    else:
        shutil.rmtree(folders["encoder"])
        shutil.rmtree(folders["decoder"])
    rows = json.loads(Path(run["translations"]["mine"]).with_suffix(".json").read_text())
    assert mmtlab.load(run["model"]).translate(rows["sources"], rows["real_images"]) == rows["probes"]["real_only"][0]


def test_contrastive_accuracy_needs_the_image(trained, tmp_path):
    import random

    from mmtlab.toy.corpus import all_scenes

    pairs = {}
    for scene in all_scenes()[::7]:
        pairs[scene.english] = [other for other in all_scenes() if other.english == scene.english]
    rows = [(pair[i], pair[1 - i]) for pair in pairs.values() for i in (0, 1)]
    (tmp_path / "en-de").mkdir()
    (tmp_path / "images").mkdir()
    for index, (scene, _) in enumerate(rows):
        scene.draw(random.Random(index)).save(tmp_path / f"images/{index}.png")
    columns = [(right.english, right.german, wrong.german, f"{index}.png") for index, (right, wrong) in enumerate(rows)]
    for name, lines in zip(
        ("src.en", "correct.de", "incorrect.de", "img.order"), zip(*columns, strict=True), strict=True
    ):
        (tmp_path / "en-de" / name).write_text("\n".join(lines))
    test = f"data.test.commute={{corpus: commute, root: '{tmp_path}'}}"
    text_only, gated = (trained(method, test) for method in ("transformer", "gated"))
    assert text_only["scores"]["commute"]["contrastive_accuracy"] == 50
    assert (
        gated["scores"]["commute"]["contrastive_accuracy"]
        > 80
        > 62
        > gated["probes"]["commute"]["shuffled"]["contrastive_accuracy"]
    )
