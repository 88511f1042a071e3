"""Scores through the commands and the score stage, and the significance test on simulated systems."""

import json
import random
import subprocess
import sys
import unicodedata
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

import mmtlab
from ambiguous import command, command_json
from helpers import run_inline
from mmtlab import InputError
from mmtlab.corpus.rows import Row
from mmtlab.evaluation import comet
from mmtlab.evaluation.sufficient import bleu_of
from mmtlab.evaluation.words import WordCheck
from mmtlab.reports import significance

BY_HEART = """
data: {corpus: table, train: train.tsv, valid: test.tsv, test: {mine: test.tsv}, source: en, target: de}
subwords: {merges: 200}
model: {width: 32, ffn: 64, heads: 2, encoder_layers: 1, decoder_layers: 1, dropout: 0, pre_norm: true}
train: {tokens_per_update: 128, batch_tokens: 128, max_updates: 80, lr: 0.02, warmup: 10, schedule: linear,
  validate_every: 80, average: 1, cpus: 1}
evaluate: {beam: 1}
tracking: {enabled: false}
"""
FRENCH = {
    "The woman's cat is on the roof.": "Le chat de la femme n'est pas sur l'arbre.",
    'A boy shouts "stop" now.': 'Un garçon crie "stop" à l\'homme.',
}
FRENCH_TOKENS = {
    "the woman &apos;s cat is on the roof .": "le chat de la femme n&apos; est pas sur l&apos; arbre .",
    "a boy shouts &quot; stop &quot; now .": "un garçon crie &quot; stop &quot; à l&apos; homme .",
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name: str, lines) -> None:
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_table(name: str, pairs) -> None:
    write(name, ["source\ttarget", *map("\t".join, pairs)])


def learn(pairs, overrides: str) -> dict:
    """Train a model that knows these pairs by heart, and test it on them."""
    write_table("train.tsv", list(pairs) * 4)
    write_table("test.tsv", pairs)
    Path("job.yaml").write_text(BY_HEART)
    return command_json(f"run job.yaml --inline {overrides}")["runs"][0]


def bleu_by_system(arguments: str) -> dict[str, float]:
    result = command_json(f"compare {arguments}")
    return {system["name"]: system["scores"][result["judged_on"][0]]["bleu"]["mean"] for system in result["systems"]}


@pytest.mark.parametrize("tokenizer", ["13a", "intl", "none"])
def test_score_with_two_references_equals_the_sacrebleu_command(tokenizer):
    rng = random.Random(0)
    words = ["Ein", "Hund,", "läuft", "über", "die", "„Wiese“", "heute."]
    for name in ("hyp", "one", "two"):
        write(name, [" ".join(word for word in words if rng.random() > 0.2) for _ in range(20)])
    ours = command_json(f"score --hyp hyp --ref one --ref two --lang de --tokenizer {tokenizer}")
    arguments = f"one two -i hyp -m bleu chrf ter -w 8 -tok {tokenizer}".split()
    theirs = json.loads(subprocess.check_output([sys.executable, "-m", "sacrebleu", *arguments]))
    assert [ours[name] for name in ("bleu", "chrf", "ter")] == pytest.approx([entry["score"] for entry in theirs])
    assert list(ours["signatures"].values()) == [entry["signature"] for entry in theirs]


@pytest.mark.parametrize("language", ["ja", "JA", "jpn_Jpan", "ja_XX"])
def test_japanese_against_itself_scores_100(language):
    write("ref", ["黒い猫が屋根の上で寝ている。", "二人の男が川で魚を釣っている。"])
    assert command_json(f"score --hyp ref --ref ref --lang {language}")["bleu"] == pytest.approx(100)


@pytest.mark.parametrize("language", ["zh", "ZH", "cmn", "zho_Hans"])
def test_score_and_compare_take_any_spelling_of_chinese(language):
    write("ref", ["一只黑猫在屋顶上睡觉"])
    write("hyp", ["一只黑猫在屋顶上睡着"])
    expected = pytest.approx(100 * (9 / 10 * 8 / 9 * 7 / 8 * 6 / 7) ** 0.25)
    assert command_json(f"score --hyp hyp --ref ref --lang {language}")["bleu"] == expected
    assert bleu_by_system(f"a=hyp b=ref --ref ref --lang {language}") == {"a": expected, "b": pytest.approx(100)}


@pytest.mark.parametrize("references", ["--ref same --ref other", "--ref other --ref same"])
def test_a_second_reference_counts_in_either_order(references):
    write("same", ["Zwei Hunde spielen im hohen Gras."])
    write("other", ["Auf der Wiese tollen Welpen herum."])
    assert command_json(f"score --hyp same {references} --lang de")["bleu"] == pytest.approx(100)
    assert bleu_by_system(f"same {references} --lang de") == {"same": pytest.approx(100)}


def test_a_job_and_compare_use_every_reference_of_a_test_set():
    pairs = {"Two dogs play outside.": "Zwei Hunde spielen im Gras.", "A cat sleeps here.": "Hier schläft eine Katze."}
    write("src", pairs)
    write("same", pairs.values())
    write("other", ["Auf der Wiese tollen Welpen herum", "Der Kater ruht sich aus"])
    run = learn(
        pairs.items(),
        "'data.test.two={source: src, target: [other, same]}' 'data.test.one={source: src, target: other}'",
    )
    assert run["scores"]["two"]["bleu"] == pytest.approx(100) and "nrefs:2" in run["scores"]["two"]["signature"]
    assert run["scores"]["one"]["bleu"] == 0
    assert bleu_by_system("transformer same --split two") == pytest.approx({"transformer": 100, "same": 100})
    assert bleu_by_system("transformer --split one --ref same --ref other") == pytest.approx({"transformer": 100})
    with pytest.raises(InputError, match="different rows of 'one'"):
        command("compare transformer --split one --ref same")


def test_raw_text_beside_tokenised_under_a_regional_code():
    write_table("raw.tsv", FRENCH.items())
    write("raw.en", FRENCH)
    write("raw.fr", FRENCH.values())
    write("tok.fr", FRENCH_TOKENS.values())
    run = learn(FRENCH_TOKENS.items(), "data.target=fr-FR data.text=tokenized data.test.mine=raw.tsv")
    assert run["scores"]["mine"]["bleu"] == pytest.approx(100)
    assert "n'est pas sur l'arbre." in command("translate transformer --input raw.en")
    assert bleu_by_system("transformer rival=raw.fr --split valid") == pytest.approx({"transformer": 100, "rival": 100})
    for hypotheses, references in (("raw.fr", "tok.fr"), ("tok.fr", "raw.fr")):
        scores = command_json(f"score --hyp {hypotheses} --ref {references} --lang fr_XX --tokenized")
        assert scores["bleu"] == pytest.approx(100)
    assert command_json("run job.yaml data.target=es-419 --until prepare --inline")["until"] == "prepare"


def test_run_score_and_compare_agree_on_text_that_is_not_composed():
    pairs = {
        "A girl reads a book.": "एक ल\u095cकी किताब प\u095d रही है।",
        "A tall tree is here.": "यहाँ एक ब\u095cा पे\u095c है।",
    }
    write("ref", pairs.values())
    assert not unicodedata.is_normalized("NFC", Path("ref").read_text(encoding="utf-8"))
    run = learn(pairs.items(), "data.target=hi")
    scored = command_json("score --ref ref --lang hi --hyp", run["translations"]["mine"])
    compared = bleu_by_system("transformer rival=ref --ref ref")
    assert [run["scores"]["mine"]["bleu"], scored["bleu"], *compared.values()] == pytest.approx([100] * 4)


def test_word_accuracy_tells_words_apart_by_their_vowel_signs():
    senses = {"cat": ("बिल्ला", "बिल्ली"), "hen": ("मुर्गा", "मुर्गी"), "donkey": ("गधा", "गधी")}
    frames = {"The {} is here.": "एक {} यहाँ है", "The {} was there.": "वह {} वहाँ था"}
    pairs = [
        (english.format(word), hindi.format(sense))
        for word in senses
        for sense in senses[word]
        for english, hindi in frames.items()
    ]
    assert learn(pairs, "data.target=hi evaluate.words=[cat,hen,donkey]")["scores"]["mine"]["word_accuracy"] == 50


def test_a_chinese_source_is_masked_and_the_note_counts_the_rows():
    pairs = {"一辆蓝色的汽车停在路边。": "A blue car is parked.", "两个孩子在海边玩。": "Two children play by the sea."}
    run = learn(pairs.items(), "data.source=zh data.target=en data.mask.words=[蓝色] train.max_updates=2")
    assert "The source was masked. Rows changed: train 4 of 8, valid 1 of 2, mine 1 of 2." in run["notes"]
    rows = json.loads(Path(run["translations"]["mine"]).with_suffix(".json").read_text(encoding="utf-8"))
    assert rows["sources"] == ["一辆[mask]的汽车停在路边。", "两个孩子在海边玩。"]


def test_comet_gets_sources_detokenised_in_their_own_language(monkeypatch):
    """COMET's own environment takes minutes to install, so this looks only at what would be sent to it."""
    sent = []
    monkeypatch.setattr(comet, "require", lambda: None)
    monkeypatch.setattr(comet, "_run", lambda rows: sent.extend(row["src"] for row in rows) or [0.5] * len(rows))
    write("src", FRENCH_TOKENS.values())
    write("ref", FRENCH_TOKENS)
    files = "--ref ref --src src --lang en --src-lang fr --tokenized"
    command(f"score --hyp ref {files} --metrics comet")
    assert command_json(f"compare ref {files} --test-metric comet")["systems"][0]["intervals"]["test"][0] > 49.9
    pairs = [(french, english) for english, french in FRENCH_TOKENS.items()]
    learn(pairs, "data.source=fr data.target=en data.text=tokenized evaluate.metrics=comet train.max_updates=2")
    assert set(sent) == {"le chat de la femme n'est pas sur l'arbre.", 'un garçon crie "stop" à l\'homme.'}


def test_compare_scores_again_with_another_tokenizer():
    pairs = {"A dog runs.": "Ein großer Hund rennt.", "A cat sleeps.": "Eine kleine Katze schläft."}
    write_table("other.tsv", [(source, target.replace("e", "a", 1)) for source, target in pairs.items()])
    run = learn(pairs.items(), "data.test.mine=other.tsv")
    by_character = mmtlab.run("job.yaml", ["data.test.mine=other.tsv", "evaluate.tokenizer=char"], inline=True)["runs"][
        0
    ]
    assert by_character["scores"]["mine"]["bleu"] > run["scores"]["mine"]["bleu"] + 10
    assert bleu_by_system("transformer --tokenizer 13a") == {"transformer": run["scores"]["mine"]["bleu"]}


@pytest.mark.parametrize(("metric", "fix"), [("comet", "mmtlab setup-comet"), ("meteor_15", "MMTLAB_METEOR_JAR")])
def test_a_metric_that_cannot_run_is_refused_before_training(small, monkeypatch, metric, fix):
    monkeypatch.setenv("MMTLAB_COMET_ENV", str(small.parent))
    monkeypatch.delenv("MMTLAB_METEOR_JAR", raising=False)
    with pytest.raises(InputError, match=fix):
        run_inline(small, f"evaluate.metrics={metric}")
    assert not (small.parent / "workspace/runs").exists()


def test_masked_word_accuracy():
    colours = {"red": "rot", "blue": "blau"}
    rows = [
        Row(1, f"a [mask] {noun}", f"ein {colours[c]} {noun}", None, (c,))
        for c in colours
        for noun in ("hat", "car", "bus")
    ]
    assert WordCheck(rows, [])(rows[2:4], ["ein rot bus", "ein rot hat"]) == {"word_accuracy": 50}


def simulated(rng, seeds: int, seed_spread: float, gain: float = 0, rows: int = 200):
    """Two systems on a fresh test set. Each sentence suits one a little better, and each seed has its own luck."""
    lengths, hardness = rng.integers(6, 20, rows), rng.normal(0, 0.1, rows)
    totals, systems = lengths[:, None] - np.arange(4), []
    for advantage in (gain, 0):
        luck = advantage + hardness + rng.normal(0, 0.05, rows) + rng.normal(0, seed_spread, (seeds, 1))
        matches = rng.binomial(totals, (0.65 + luck).clip(0, 1)[..., None] ** np.arange(1, 5))
        fixed = np.broadcast_to(np.column_stack([lengths, lengths, totals]), (seeds, rows, 6))
        systems.append(np.concatenate([fixed[..., :2], matches, fixed[..., 2:]], -1))
    return significance.difference(*bleu_of(significance.resampled(np.array(systems))))


@pytest.mark.parametrize(("seeds", "seed_spread"), [(2, 0.01), (3, 0), (3, 0.007), (3, 0.03)])
def test_false_positives_stay_at_the_nominal_level(seeds, seed_spread):
    """A seed spread of 0.007 is about 1 BLEU."""
    rng = np.random.default_rng(0)
    assert fmean(simulated(rng, seeds, seed_spread).p < 0.05 for _ in range(400)) <= 0.05


def test_a_real_gain_is_found():
    rng = np.random.default_rng(0)
    assert fmean(simulated(rng, 3, 0.004, gain=0.04).p < 0.05 for _ in range(40)) > 0.9


def test_one_seed_has_no_spread():
    assert not simulated(np.random.default_rng(0), 1, 0.01).has_spread


def test_an_interval_excludes_zero_just_when_the_test_rejects():
    rng = np.random.default_rng(0)
    estimates = [simulated(rng, 3, 0.004, gain=0.02) for _ in range(40)]
    assert {estimate.p < 0.05 for estimate in estimates} == {True, False}
    assert all((estimate.interval[0] > 0) == (estimate.p < 0.05) for estimate in estimates)


def test_without_sentence_noise_the_test_is_students():
    from scipy import stats

    first, second = np.array([7.1, 7.9, 7.3]), np.array([5.1, 6.3, 5.2])
    ours = significance.difference(*(np.tile(scores[:, None], 1001) for scores in (first, second)))
    theirs = stats.ttest_ind(first, second)
    assert ours.p == pytest.approx(theirs.pvalue, abs=2e-4)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()), abs=1e-2)


def test_holm():
    assert significance.holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert significance.holm_factors([0.04, 0.01, 0.03]) == [2, 3, 2]
