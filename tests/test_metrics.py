"""Each metric against its own tool, in every script and with several references."""

import json
import os
import random
import subprocess
import sys
import unicodedata
from statistics import fmean

import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF

from helpers import ROOT, cli
from mmtlab import InputError, RunError
from mmtlab.corpus.text import read_lines
from mmtlab.evaluation import comet
from mmtlab.evaluation.metrics import Scorer

JAPANESE = ["赤い服を着た女の子が公園で犬と遊んでいる。", "二人の男性が川のそばで自転車に乗っている。"]
KOREAN = ["빨간 옷을 입은 소녀가 공원에서 개와 놀고 있다.", "두 남자가 강가에서 자전거를 타고 있다."]
THAI = ["เด็กผู้หญิงใส่เสื้อสีแดงกำลังเล่นกับสุนัข", "ผู้ชายสองคนกำลังขี่จักรยานริมแม่น้ำ"]
ENGLISH = [f"the {n} dogs run over a green field ." for n in range(30)]
ASIAN_TER = "--ter-normalized --ter-asian-support"


def spoilt(lines: list[str], share: float, seed: int = 0, joint: str = " ") -> list[str]:
    rng = random.Random(seed)
    return [joint.join(w for w in (line.split() if joint else line) if rng.random() > share) for line in lines]


def assert_equals_the_command(folder, scorer, hypotheses, streams, options, metrics=("bleu", "chrf", "ter")):
    for name, lines in enumerate([hypotheses, *streams]):
        (folder / str(name)).write_text("\n".join(lines) + "\n", encoding="utf-8")
    files = [str(name + 1) for name in range(len(streams))]
    command = [sys.executable, "-m", "sacrebleu", *files, "-i", "0", "-m", *metrics, "-w", "8", *options.split()]
    expected = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    scores = scorer(hypotheses, list(zip(*streams, strict=True)), metrics)
    assert [scores[name] for name in metrics] == pytest.approx([entry["score"] for entry in expected])
    assert list(scores["signatures"].values()) == [entry["signature"] for entry in expected]
    assert 0 < scores["bleu"] < 100


@pytest.mark.parametrize(
    ("file", "scorer", "options"),
    [
        ("multi30k/data/task1/tok/val.lc.norm.tok.de", Scorer("de", True), "-tok none"),
        ("multi30k/data/task1/raw/val.fr.gz", Scorer("fr_XX", False), "-l en-fr"),
        ("multi30k/data/task1/raw/val.cs.gz", Scorer("cs", False, "intl"), "-tok intl"),
        ("3AM/data/val.zh", Scorer("cmn", False), f"-l en-zh {ASIAN_TER}"),
    ],
)
def test_scores_of_real_text_equal_the_sacrebleu_command(data, tmp_path, file, scorer, options):
    references = read_lines(data / file)[:100]
    hypotheses = spoilt(references, 0.2, joint="" if "zh" in file else " ")
    assert_equals_the_command(tmp_path, scorer, hypotheses, [references], options)


@pytest.mark.parametrize(
    ("language", "references", "options", "metrics"),
    [
        ("jpn_Jpan", JAPANESE, f"-l en-ja {ASIAN_TER}", ("bleu", "chrf", "ter")),
        ("KO", KOREAN, "-l en-ko", ("bleu", "chrf", "ter")),
        ("tha", THAI, "-tok char", ("bleu", "chrf")),
        ("en", ENGLISH, "", ("bleu", "chrf", "ter")),
    ],
)
def test_two_references_in_any_script_equal_the_sacrebleu_command(tmp_path, language, references, options, metrics):
    hypotheses, second = (spoilt(references, 0.1, seed, joint="") for seed in (1, 2))
    assert_equals_the_command(tmp_path, Scorer(language, False), hypotheses, [references, second], options, metrics)


@pytest.mark.parametrize("tokenized", [False, True])
@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        ("ja", JAPANESE[0]),
        ("yue", "有個女仔喺公園同隻狗玩緊"),
        ("zh-Hant", "一個女孩在公園裡和狗玩"),
        ("th", THAI[0]),
        ("km", "ក្មេងស្រីកំពុងលេងជាមួយឆ្កែ"),
        ("lo", "ເດັກຍິງກຳລັງຫຼິ້ນກັບໝາ"),
        ("my", "မိန်းကလေးသည်ခွေးနှင့်ကစားနေသည်"),
        ("bo", "བུ་མོ་ཞིག་ཁྱི་དང་རྩེད་མོ་རྩེ"),
    ],
)
def test_a_sentence_without_spaces_is_not_one_word(language, sentence, tokenized):
    scorer = Scorer(language, tokenized)
    assert scorer([sentence], [sentence])["bleu"] == pytest.approx(100)
    near = scorer([sentence[:-1]], [sentence], ["ter"])
    assert 70 < near["bleu"] < 100 and 0 < near["ter"] < 20


def test_the_tokenizer_can_be_chosen_but_never_downloads():
    assert "tok:char" in Scorer("ja", False, "char")(JAPANESE, JAPANESE)["signature"]
    assert Scorer("hin_Latn", False).bleu_tokenizer == Scorer("zh-Latn", False).bleu_tokenizer == "13a"
    assert Scorer("ZH", False) == Scorer(**vars(Scorer("cmn", False)))
    with pytest.raises(InputError, match="Unknown tokenizer 'flores200'"):
        Scorer("th", False, "flores200")
    with pytest.raises(InputError, match="'thai' is not a language code"):
        Scorer("thai", False)
    with pytest.raises(InputError, match="script without spaces, which 'de' is not"):
        Scorer("de", False)(THAI, THAI)


def test_both_sides_are_composed():
    line = "एक सफ़ेद घोड़ा über café steht"
    forms = [line.replace("फ\u093c", "\u095e"), unicodedata.normalize("NFD", line), unicodedata.normalize("NFC", line)]
    assert len(set(forms)) == 3
    scores = Scorer("hi", False)(forms, [*forms[1:], forms[0]], ["chrf", "ter"])
    assert [scores[name] for name in ("bleu", "chrf", "ter")] == pytest.approx([100, 100, 0])


def test_any_reference_may_match_and_a_blank_one_is_none():
    references = [("quite another line of text", ENGLISH[0]), ENGLISH[1], ("", ENGLISH[2])]
    scores = Scorer("en", True)(ENGLISH[:3], references, ["chrf", "ter"])
    assert [scores[name] for name in ("bleu", "chrf", "ter")] == pytest.approx([100, 100, 0])
    assert "nrefs:var" in scores["signature"]


@pytest.mark.parametrize("references", [[["a", "b"]], [["a"], ["b"]], [("a", "b")], [(), ()], ["a"], [], "ab"])
def test_nested_or_miscounted_references_are_refused(references):
    with pytest.raises(InputError):
        Scorer("de", False)(["a", "b"], references)


def test_a_raw_file_scores_right_against_tokenised_references():
    scorer = Scorer("fr", True)
    raw, references = ["Le chien de l'homme est là."], ["le chien de l&apos; homme est là ."]
    assert scorer(scorer.in_form(raw), scorer.in_form(references))["bleu"] == pytest.approx(100)


@pytest.mark.parametrize("metric", ["bleu", "chrf"])
@pytest.mark.parametrize("share", [0, 0.3, 0.7, 0.95, 1])
def test_summed_statistics_give_the_score_of_any_rows(metric, share):
    scorer, hypotheses = Scorer("en", True), spoilt(ENGLISH, share)
    references = [line if row % 2 else (line, line[4:]) for row, line in enumerate(ENGLISH)]
    statistics = scorer.statistics(metric, hypotheses, references)
    ours = scorer.from_statistics(metric, statistics.cumsum(0).reshape(3, 10, -1))
    theirs = [scorer(hypotheses[:rows], references[:rows], [metric])[metric] for rows in range(1, 31)]
    assert ours.shape == (3, 10) and ours.ravel() == pytest.approx(theirs)


def test_sentence_scores_are_sacrebleus():
    hypotheses = spoilt(ENGLISH, 0.6)
    for name, metric in {"bleu": BLEU(effective_order=True), "chrf": CHRF()}.items():
        expected = [metric.sentence_score(line, [ENGLISH[row]]).score for row, line in enumerate(hypotheses)]
        assert Scorer("en", False).sentence_scores(name, hypotheses, ENGLISH) == pytest.approx(expected)
    assert Scorer("th", False).sentence_scores("ter", ["กขค"], ["กขคง"]) == [25]


def test_meteor_equals_nltks_own():
    from nltk.translate.meteor_score import meteor_score

    scorer = Scorer("en", True)
    pairs = [("the big dogs run home", ("cats sleep", "a large dog runs home")), ("hello", ("two men cook",))]
    try:
        scorer.require(["meteor_nltk"])
    except InputError as error:
        pytest.skip(str(error))
    expected = 100 * fmean(meteor_score([line.split() for line in lines], text.split()) for text, lines in pairs)
    assert scorer(*zip(*pairs, strict=True), ["meteor_nltk"])["meteor_nltk"] == pytest.approx(expected)


def test_comet_is_sent_detokenised_rows(monkeypatch):
    sent = []
    monkeypatch.setattr(comet, "_run", lambda rows: sent.extend(rows) or [0.2, 0.4, 0.9])
    scorer = Scorer("fr", True)
    rows = ["l&apos; eau .", "oui"], [("l&apos; onde .", "la mer ."), "non"]
    sources = ["the man &apos;s water .", "yes"]
    scores = scorer(*rows, ["comet"], sources)
    assert sent[0] == {"src": "the man's water.", "mt": "l'eau.", "ref": "l'onde."} and len(sent) == 3
    assert scores["comet"] == pytest.approx(60) and "detok:moses" in scores["signatures"]["comet"]
    statistics = scorer.statistics("comet", *rows, sources)
    assert scorer.from_statistics("comet", np.vstack([statistics, statistics.sum(0)])) == pytest.approx([30, 90, 60])


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_comet_in_its_own_environment_and_under_slurm(tmp_path, monkeypatch):
    checkpoint = tmp_path / "model/checkpoints/model.ckpt"
    monkeypatch.setenv("PIP_ONLY_BINARY", ":all:")  # a user may have no compiler
    monkeypatch.setenv("MMTLAB_COMET_ENV", os.environ.get("MMTLAB_COMET_ENV", str(tmp_path / "comet")))
    monkeypatch.setenv("MMTLAB_COMET_MODEL", str(checkpoint))
    with pytest.raises(RunError, match="COMET failed"):  # the environment is made, but there is no model yet
        comet.set_up()
    rows = [{"src": "a red bat.", "mt": "eine rote Fledermaus.", "ref": "ein roter Schläger."}]
    command = [comet.environment() / "bin/python", ROOT / "tests/tiny_comet.py", checkpoint, json.dumps(rows)]
    expected = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
    for name, value in {"NTASKS": "4", "JOB_NAME": "job", "PROCID": "1", "LOCALID": "1", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    cli("setup-comet")
    source, hypothesis, reference = ([line.replace(".", " .")] for line in rows[0].values())
    found = Scorer("de", True)(hypothesis, reference, ["comet"], source)
    assert found["comet"] == pytest.approx(100 * expected, abs=1e-3) and expected != 0
