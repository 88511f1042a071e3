"""A whole pre-trained translator as the backbone."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf
from filelock import FileLock

import mmtlab
from helpers import CPU, FROM_SCRATCH, ROOT, history_of, rows_of, run_inline, weights_of, with_clip
from mmtlab import InputError
from mmtlab.corpus.masking import Masker
from mmtlab.job.languages import nearest
from mmtlab.job.load import load_jobs
from mmtlab.job.settings import Pretrained
from mmtlab.model.batch import Examples, Sentences
from mmtlab.model.card import Card
from mmtlab.model.folder import build_network
from mmtlab.model.objective import log_probabilities
from mmtlab.model.published import bases_of
from mmtlab.model.search import search
from mmtlab.model.seq2seq_vocabulary import Seq2SeqVocabulary
from mmtlab.runs.resolve import resolved
from mmtlab.vision.pictures import Images
from tiny_translators import FAMILIES, translator

SOURCES = ["There is a red bat.", "A crane."]
TARGETS = ["Da ist ein roter Kran.", "Ein Kran."]
# How each family's own documentation asks for English into German: the text before the source, and the codes.
CONVENTIONS = {
    "t5": ("translate English to German: ", {}),
    "marian": (">>deu<< ", {}),
    "mbart50": ("", {"src_lang": "en_XX", "tgt_lang": "de_DE"}),
    "mbart": ("", {"src_lang": "en_XX", "tgt_lang": "de_DE"}),
    "m2m100": ("", {"src_lang": "en", "tgt_lang": "de"}),
    "nllb": ("", {"src_lang": "eng_Latn", "tgt_lang": "deu_Latn"}),
}


@pytest.fixture(scope="session")
def tiny(shared):
    def folder(family: str) -> str:
        place = shared / "translators" / family
        with FileLock(shared / "translators.lock"):
            return str(place if place.exists() else translator(family, place))

    return folder


def built(small, model, *overrides):
    job = resolved(load_jobs(small, [f"pretrained.model={model}", *overrides])[0])
    card = Card.of(job, Masker(), 12 if job.multimodal else None, None)
    vocabulary = Seq2SeqVocabulary(job.pretrained, "en", "de")
    network = build_network(card.model_copy(update={"bases": bases_of(job.pretrained)}), vocabulary)
    sides = vocabulary.encode_source(SOURCES), vocabulary.encode_target(TARGETS)
    return network.eval(), vocabulary, Examples(*(Sentences(side, CPU) for side in sides), None)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_each_family_scores_and_decodes_as_transformers_does(small, tiny, family):
    prefix, codes = CONVENTIONS[family]
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny(family), **codes)
    theirs = hf.AutoModelForSeq2SeqLM.from_pretrained(tiny(family)).eval()
    network, vocabulary, examples = built(small, tiny(family))
    batch = examples.batch(torch.arange(2).numpy())
    logits = network(batch)[0] @ network.backbone.output_weight.T
    found = search([(network, None)], examples.source, 1, 1.0, max_tokens=9)
    for row, (source, target) in enumerate(zip(SOURCES, TARGETS, strict=True)):
        inputs = tokenizer(prefix + source, text_target=target, return_tensors="pt")
        assert vocabulary.encode_source([source]) == inputs.input_ids.tolist()
        length = int(examples.target.lengths[row])
        labels = inputs.pop("labels")
        of_target = slice(length) if family == "mbart" else slice(-length, None)  # without the language code's
        torch.testing.assert_close(
            logits[row, :length], theirs(**inputs, labels=labels).logits[0, of_target], atol=1e-3, rtol=1e-3
        )

        start = {"mbart": {"decoder_start_token_id": int(labels[0, -1])}, "t5": {}, "marian": {}}
        options = start.get(family, {"forced_bos_token_id": int(labels[0, 0])})
        given = 1 if family in start else 2
        written = theirs.generate(**inputs, **options, num_beams=1, max_length=given + 8, min_length=given + 1)
        assert found[row][0].tokens == [token for token in written[0, given:].tolist() if token != vocabulary.end]


def test_pruned_beams_keep_their_own_source(small, tiny):
    network, vocabulary, examples = built(small, tiny("t5"))
    found = [best[0] for best in search([(network, None)], examples.source, 4, 0, max_tokens=20, margin=0.3)]
    written = Sentences([[*best.tokens, vocabulary.end] for best in found], CPU)
    rescored = log_probabilities(network, Examples(examples.source, written, None))
    assert [best.score for best in found] == pytest.approx(rescored, abs=1e-3)


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_every_fusion_starts_as_the_identity_and_can_leave_it(small, tiny, method):
    network, _, examples = built(small, tiny("marian"), f"method={method}", "pretrained.frozen=true")
    batch = examples.batch(torch.arange(2).numpy())
    images = Images(torch.randn(2, 4, 12), torch.randn(2, 4, 12), torch.full((2, 1, 1), 0.5))
    assert torch.equal(network(batch._replace(images=images))[0], network(batch)[0])
    if network.onset:
        network(batch._replace(images=images))[0].square().sum().backward()
        assert network.onset.strength.grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("family", "weights"),
    [("t5", "lora_rank=4"), ("mbart50", "frozen=true"), ("m2m100", "lora_rank=0"), ("marian", "lora_rank=2")],
)
def test_imco_trains_on_a_translator_and_its_folder_translates(small, toy, tiny, family, weights):
    base = shutil.copytree(tiny(family), small.parent / "base")
    overrides = [f"pretrained.model={base}", f"pretrained.{weights}", "train.lr=0.01", "evaluate.probes=real_only"]
    run = run_inline(small, "method=imco", *with_clip(toy), *overrides)["runs"][0]
    history = history_of(run)
    assert history[-1]["valid_nll"] < history[0]["valid_nll"] and {"kl", "ot", "itc"} < history[0].keys()
    rows = rows_of(run)
    assert mmtlab.load(run["model"]).translate(rows["sources"], rows["real_images"]) == rows["probes"]["real_only"][0]

    published = [name for name in weights_of(run) if name.startswith("backbone.") and ".lora_" not in name]
    assert bool(published) == (weights == "lora_rank=0")
    (base / "model.safetensors").write_bytes(b"other weights")
    if published:
        assert mmtlab.load(run["model"]).translate(["A bat."])
    else:
        with pytest.raises(InputError, match="has since changed or gone"):
            mmtlab.load(run["model"])


def test_a_frozen_translator_is_its_own_text_only_control(small, toy, tiny):
    overrides = [
        f"pretrained={{model: '{tiny('t5')}', frozen: true}}",
        "controls=text_only",
        "evaluate.probes=no_image",
    ]
    gated, control = run_inline(small, "method=gated", *with_clip(toy), *overrides)["runs"]
    assert (gated["updates"], control["updates"]) == (12, 0)
    assert rows_of(gated)["probes"]["no_image"][0] == rows_of(control)["hypotheses"]


def test_zerommt_and_its_control(small, toy, tiny):
    lines = (small.parent / "train.tsv").read_text().splitlines()
    captions = [f"{source}\t\t{image}" for source, _, image in (line.split("\t") for line in lines[21:])]
    (small.parent / "train.tsv").write_text("\n".join([*lines[:21], *captions]))
    backbone = [f"pretrained.model={tiny('t5')}", *with_clip(toy)]
    overrides = ["method=zerommt", *backbone, "controls=text_only", "train.lr=0.01", "evaluate.probes=no_image"]
    zerommt, control = run_inline(small, *overrides)["runs"]
    assert all(history_of(run)[-1]["frozen_kl"] > 0 for run in (zerommt, control))
    assert json.loads(Path(zerommt["dir"], "training.json").read_text())["rows"] == 41

    frozen = rows_of(run_inline(small, *backbone, "train.max_updates=0")["runs"][0])["hypotheses"]
    rows, model = rows_of(zerommt), mmtlab.load(zerommt["model"])
    assert rows["probes"]["no_image"][0] == frozen != rows["hypotheses"]
    assert model.translate(rows["sources"], rows["real_images"], guidance=0) == frozen


def test_a_hidden_word_looks_as_a_masked_one_does(small, tiny):
    network, vocabulary, examples = built(small, tiny("t5"), "method=zerommt")
    source = network.words(*examples.source.padded(torch.arange(2).numpy()))
    assert source.starts.sum(1).tolist() == [5, 2]  # the task's prefix and the full stop are no words
    hidden = source.hiding(source.starts.cumsum(1) == 4)
    expected = vocabulary.encode_source(["There is a [mask] bat.", "A crane."])
    assert [tokens[mask].tolist() for tokens, mask in zip(hidden.tokens, hidden.mask, strict=True)] == expected


def test_an_own_method_acts_between_a_translators_layers_under_checkpointing(small, toy, tiny):
    fusion = [f"fusion.module={ROOT}/docs/examples/aligned.py:Aligned", "method=gated", *with_clip(toy)]
    overrides = [f"pretrained.model={tiny('nllb')}", "pretrained.gradient_checkpointing=true", "train.max_updates=4"]
    assert weights_of(run_inline(small, *fusion, *overrides)["runs"][0])["fusion.up.weight"].abs().sum() > 0


def test_a_reversed_corpus_gets_the_other_directions_codes(small, tiny):
    from mmtlab.corpus.rows import Row
    from mmtlab.stages.inputs import examples_of

    vocabulary = Seq2SeqVocabulary(Pretrained(model=tiny("nllb")), "en", "de")
    rows = [Row(1, "A bat.", "Ein Kran.", None), Row(2, "Ein Kran.", "A bat.", None, reverse=True)]
    batch = examples_of(rows, vocabulary, None, CPU).batch(torch.arange(2).numpy())
    spell = vocabulary.tokenizer.convert_ids_to_tokens
    assert spell(batch.source[:, 0].tolist()) == ["eng_Latn", "deu_Latn"] == spell(batch.start.tolist())[::-1]


@pytest.mark.parametrize(
    ("language", "code"),
    [("zh", "zho_Hans"), ("zh-TW", "zho_Hant"), ("ar", "arb_Arab"), ("de-AT", "deu_Latn"), ("fr", None)],
)
def test_a_languages_code_in_a_model(language, code):
    assert nearest(language, ["zho_Hans", "zho_Hant", "arb_Arab", "arb_Latn", "ary_Arab", "deu_Latn"]) == code


def test_what_a_translator_cannot_do_is_refused(small, tiny, tmp_path):
    from tiny_models import language_model

    with pytest.raises(InputError, match="has no language 'cy'.*pretrained.target_code"):
        run_inline(small, f"pretrained.model={tiny('mbart50')}", "data.target=cy")
    with pytest.raises(InputError, match="not an encoder-decoder"):
        run_inline(small, f"pretrained.model={language_model('llama', tmp_path / 'llama')}")
    with pytest.raises(InputError, match="either model, or both"):
        load_jobs(small, ["pretrained.encoder=t5"])


def test_a_pretrained_backbone_gets_a_recipe_of_its_own():
    def rate(method, pretrained, **train):
        data = {"corpus": "multi30k", "root": ".", "source": "en", "target": "fr"}
        return load_jobs({"method": method, "pretrained": pretrained, "train": train, "data": data})[0].train.lr

    assert rate("easy2hard", {"model": "t5"}) == rate("gated", {"encoder": "a", "decoder": "b"}) == 1e-4
    assert rate("gated", {"model": "t5", "lora_rank": 8}) == rate("zerommt", {"model": "t5"}) == 1e-3
    assert (rate("imco_pretrained", {"model": "t5"}), rate("gated", {"model": "t5"}, lr=0.3)) == (1e-5, 0.3)
