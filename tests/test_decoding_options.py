"""Guidance, pruning, scoring given translations, and restoring capitals."""

import numpy as np
import pytest
import torch

import mmtlab
from helpers import command, command_json, examples_of, network_of, rows_of, run_inline, with_clip
from mmtlab import InputError
from mmtlab.corpus.casing import Casing
from mmtlab.corpus.text import read_lines
from mmtlab.model.objective import log_probabilities
from mmtlab.model.search import search


@torch.no_grad()
def test_guidance_follows_its_equation_in_scoring_and_in_the_search():
    network, examples = network_of("imco").eval(), examples_of()
    batch = examples.batch(np.arange(7))
    image, text = (
        (network(each)[0] @ network.backbone.output_weight.T).log_softmax(-1)
        for each in (batch, batch._replace(images=None))
    )
    each_token = (text + 2.5 * (image - text)).log_softmax(-1).gather(2, batch.target[:, :, None])[:, :, 0]
    assert log_probabilities(network, examples, 2.5) == pytest.approx((each_token * batch.target_mask).sum(1), abs=1e-4)

    found = [best[0] for best in search([(network, examples.pictures)], examples.source, 3, 0, guidance=2.5)]
    written = type(examples.target)([[*best.tokens, 0] for best in found], network.device)
    rescored = log_probabilities(network, type(examples)(examples.source, written, examples.pictures), 2.5)
    assert [best.score for best in found] == pytest.approx(rescored, abs=1e-3)


def test_guidance_in_a_job_becomes_its_models_default(small, toy):
    overrides = ["method=imco", *with_clip(toy), "vision.images=real", "train.max_updates=40"]
    plain, guided = (run_inline(small, *overrides, f"evaluate.guidance={value}")["runs"][0] for value in (1, 30))
    rows, model = rows_of(guided), mmtlab.load(guided["model"])
    assert plain["dir"] == guided["dir"] and rows_of(plain)["hypotheses"] != rows["hypotheses"]
    assert model.translate(rows["sources"], rows["real_images"]) == rows["hypotheses"]
    assert model.translate(rows["sources"], rows["real_images"], guidance=1) == rows_of(plain)["hypotheses"]


def test_a_guided_method_is_compared_with_its_controls(small, toy):
    overrides = ["method=imco", *with_clip(toy), "vision.images=real", "controls=text_only", "evaluate.guidance=2"]
    differences = run_inline(small, *overrides)["comparison"]["differences"]
    assert "fusion.module" in differences and "evaluate.guidance" not in differences


def test_guidance_is_refused_without_a_text_path(small, toy):
    with pytest.raises(InputError, match="evaluate.guidance: 'gated' was never trained without"):
        run_inline(small, "method=gated", *with_clip(toy), "evaluate.guidance=2")
    run = run_inline(small, "method=gated", *with_clip(toy), until="train")["runs"][0]
    with pytest.raises(InputError, match="no text path"):
        mmtlab.load(run["model"]).translate(["A bat."], [small.parent / "images/test0.png"], guidance=2)


def test_pruning_with_no_margin_is_greedy(trained, tmp_path):
    folder, sentences = trained("transformer")["model"], ["There is a red bat.", "Bat red a the is.", "Zebra"]
    (tmp_path / "in").write_text("\n".join(sentences))
    pruned = command_json("translate", folder, "--input", tmp_path / "in", "--prune", 0)["translations"]
    assert pruned == mmtlab.load(folder).translate(sentences, beam=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n": 2, "prune": 2}, "n-best list"), ({"n": 1, "prune": -1}, "0 or more"), ({"n": 1, "prune": np.nan}, "0 or")],
)
def test_pruning_that_cannot_be_done_is_refused(trained, options, message):
    with pytest.raises(InputError, match=message):
        mmtlab.load(trained("transformer")["model"]).n_best(["There is a red bat."], **options)


def test_given_translations_get_the_scores_that_the_search_gives_them(trained, tmp_path):
    folder = trained("transformer")["model"]
    best = mmtlab.load(folder).n_best(["There is a red bat."], n=2, length_penalty=0)[0]
    (tmp_path / "in").write_text("There is a red bat.\n\nThere is a red bat.\n")
    (tmp_path / "out").write_text(f"{best[0][0]}\n\n{best[1][0]}\n")
    arguments = ["translate", folder, "--input", tmp_path / "in", "--targets", tmp_path / "out"]
    expected = pytest.approx([best[0][1], 0, best[1][1]], abs=1e-3)
    assert list(map(float, command(*arguments).stdout.split())) == expected
    assert command_json(*arguments)["log_probs"] == expected
    with pytest.raises(InputError, match="one for each sentence"):
        mmtlab.load(folder).log_probs(["a", "b"], ["c"])


def test_capitals_follow_the_word_before_the_source_and_the_language():
    casing = Casing.learn(["Wir essen Brot. Sie essen Reis.", "Er kommt zum Essen nach Bonn."])
    restored = casing.restore("wir essen reis. zum essen gibt es ein iphone.", "We have an iPhone.")
    assert restored.startswith("Wir essen Reis. Zum Essen ") and restored.endswith(" iPhone.")
    assert Casing.learn(["all lower case"]) is None


def test_capitals_on_multi30k(data):
    train, valid = (read_lines(data / f"multi30k/data/task1/raw/{name}.de.gz") for name in ("train", "val"))
    casing = Casing.learn(train)
    words = [pair for line in valid for pair in zip(line.split(), casing.restore(line.lower()).split(), strict=True)]
    assert np.mean([ours == theirs for theirs, ours in words]) > 0.98


def test_a_lower_cased_model_restores_capitals_when_asked(small):
    model = run_inline(small, "data.text=tokenized", "train.max_updates=150", until="train")["runs"][0]["model"]
    (small.parent / "in").write_text("There is a red bat.\n")
    (small.parent / "loud").write_text((small.parent / "train.tsv").read_text().upper())
    lower, cased, loud = (
        command("translate", model, "--input", small.parent / "in", *options).stdout
        for options in ([], ["--recase"], ["--recase-from", small.parent / "loud"])
    )
    assert lower == cased.lower() == loud.lower() and lower.islower() and " IST " in loud
    assert cased[0].isupper() and " ist " in cased
