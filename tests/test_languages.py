"""Language codes, a text's form, and words and masks in every script."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmtlab import InputError
from mmtlab.corpus.forms import detokenize, in_form, tokenize
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.rows import Row, read_corpus
from mmtlab.corpus.scripts import words_of
from mmtlab.corpus.text import read_lines, tidy
from mmtlab.evaluation.words import WordCheck
from mmtlab.job.data import Data, Mask
from mmtlab.job.languages import canonical, language_of
from mmtlab.job.load import validated

RAW = ["L'oiseau est sur l'arbre.", 'Elle dit "oui", puis part.', "Un chat"]
TOKENS = ["l&apos; oiseau est sur l&apos; arbre .", "elle dit &quot; oui &quot; , puis part .", "un chat"]


def written(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def table_data(folder, rows, **settings):
    table = written(folder / "rows.tsv", ["source\ttarget", *map("\t".join, rows)])
    return Data(**{"corpus": "table", "train": table, "valid": table, "source": "en", "target": "de", **settings})


@pytest.mark.parametrize(
    ("spelling", "stored", "code"),
    [
        *[(code, code, code) for code in ("en", "no", "nb", "cs", "fil")],
        *[(spelling, "zh", "zh") for spelling in ("ZH", "cmn", "zho", "cmn_Hans")],
        ("tl", "tl", "fil"),
        ("jp", "jp", "ja"),
        ("deu_Latn", "de", "de"),
        ("kor_Hang", "ko", "ko"),
        ("fr_XX", "fr", "fr"),
        ("fr-FR", "fr-FR", "fr"),
        ("pt_BR", "pt_BR", "pt"),
        ("PT-br", "pt-BR", "pt"),
        ("zho_Hant", "zh-Hant", "zh"),
        ("es-419", "es-419", "es"),
    ],
)
def test_codes_in_any_spelling(tmp_path, spelling, stored, code):
    assert table_data(tmp_path, [], target=spelling).target == stored == canonical(stored)
    assert language_of(spelling).code == language_of(stored).code == code


@pytest.mark.parametrize("spelling", ["german", "", "qq", "de/../x", "12"])
def test_a_bad_code_gets_a_plain_message(spelling):
    with pytest.raises(InputError, match=f"target: '{re.escape(spelling)}' is not a language code. Give one such as"):
        validated(Data, {"corpus": "3am", "root": ".", "source": "en", "target": spelling}, "job")


def test_a_region_changes_neither_file_suffixes_nor_moses(tmp_path):
    for name in (f"{split}.lc.norm.tok.{code}" for split in ("train", "val") for code in ("en", "fr")):
        written(tmp_path / "tok" / name, TOKENS)
    raw = written(tmp_path / "raw.tsv", ["source\ttarget", *(f"The bird's tree.\t{line}" for line in RAW)])
    data = Data(corpus="multi30k", root=tmp_path, source="en-GB", target="fr-FR", test={"mine": raw})
    rows = read_corpus(data, False).splits["mine"]
    assert [row.target for row in rows] == TOKENS and rows[0].source == "the bird &apos;s tree ."
    assert detokenize(TOKENS[:1], "fr-FR") == ["l'oiseau est sur l'arbre."]


@pytest.mark.parametrize(
    "lines",
    [TOKENS, ["Ein Hund , der läuft ."], ["l' homme court ."], ["狗 在 跑 。"], ["หมา วิ่ง อยู่"], ["mr. x runs ."]],
)
def test_tokenised_text_is_left_as_it_is(lines):
    assert in_form(lines, "fr", tokenized=True) == lines


def test_raw_text_is_brought_into_form():
    assert in_form(RAW, "fr", tokenized=True) == TOKENS
    assert in_form(["Qui est l'homme ?", "Un chat"], "fr", tokenized=True) == ["qui est l&apos; homme ?", "un chat"]
    assert in_form(["A dog runs"], "en", tokenized=True) == ["a dog runs"]
    assert in_form(["Un chat ."], "fr", tokenized=True, beside=TOKENS) == ["un chat ."]
    assert in_form([unicodedata.normalize("NFD", "Un café.")], "fr", tokenized=False) == ["Un café."]


@given(
    st.lists(st.lists(st.sampled_from(["Dog", "l'eau", "a.", "Mr.", ",", '"x"', "&", "é", "?", "3,5"])).map(" ".join))
)
def test_in_form_is_idempotent(lines):
    once = in_form(lines, "fr", tokenized=True)
    assert in_form(once, "fr", tokenized=True) == once


@pytest.mark.parametrize("language", ["en", "de", "fr", "cs"])
def test_the_form_of_real_files_is_recognised(data, language):
    task = data / "multi30k/data/task1"
    raw = [tidy(line) for line in read_lines(task / f"raw/val.{language}.gz")[:200]]
    tokens = read_lines(task / f"tok/val.lc.norm.tok.{language}")
    assert in_form(tokens, language, True) == tokens and in_form(raw, language, True) == tokenize(raw, language)


def test_several_references_from_parallel_files(tmp_path):
    files = {name: written(tmp_path / name, lines) for name, lines in {"s": "ab", "a": "xy", "b": ["z", ""]}.items()}
    one, two = ({"source": files["s"], "target": target} for target in (files["a"], [files["a"], files["b"]]))
    settings = {"corpus": "parallel", "source": "en", "target": "de", "train": one, "valid": one, "test": {"t": two}}
    data = Data(**Data(**settings).model_dump(mode="json"))
    assert [row.references for row in read_corpus(data, False).splits["t"]] == [("x", "z"), ("y",)]
    with pytest.raises(InputError, match="data.train takes one target file"):
        validated(Data, settings | {"train": two}, "job")


def test_targets_that_belie_their_code_are_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="script without spaces, which 'ch' is not"):
        read_corpus(table_data(tmp_path, [("a dog runs", "一只狗在草地上跑。")], target="ch"), False)


def test_words_keep_their_marks():
    assert words_of("एक लड़की, A dog&apos;s 红狗 วิ่ง") == ["एक", "लड़की", "a", "dog", "s", "红", "狗", "วิ่", "ง"]


@pytest.mark.parametrize(
    ("language", "mask", "sentence", "masked", "hidden"),
    [
        ("zh", {"words": ["红色"]}, "穿红色衣服的人。", "穿[mask]衣服的人。", ("红色",)),
        ("zh", {"words": ["T恤", "cat"]}, "穿T恤的cat和cats", "穿[mask]的[mask]和cats", ("t", "恤", "cat")),
        ("zh", {"keep_first": 3}, "一只狗，在跑。", "一只狗，", ("在", "跑")),
        ("zh", {"words": ["红色"], "keep_first": 2}, "穿红色衣服", "穿[mask]", ("红色", "衣", "服")),
        ("zh", {"words": ["一"], "keep_first": 2}, "一只 黑狗 在 跑", "一只 黑狗", ("在", "跑")),
        ("ja", {"words": ["あか"]}, "あかいくるま", "[mask]いくるま", ("あか",)),
        ("th", {"words": ["แดง", "ว"]}, "หมาสีแดงวิ่งมา", "หมาสี[mask]วิ่งมา", ("แดง",)),
        ("th", {"keep_first": 1}, "วิ่งมา", "วิ่", ("ง", "ม", "า")),
        ("hi", {"words": ["लाल", "क"]}, "लाल लाली कि", "[mask] लाली कि", ("लाल",)),
        ("hi", {"keep_first": 1}, "एक लड़की", "एक", ("लड़की",)),
    ],
)
def test_masking_in_any_script(language, mask, sentence, masked, hidden):
    assert Masker.of(Mask(**mask), language)([sentence]) == [(masked, hidden)]


@given(st.text("ab AB.-_1é出²", max_size=20).map(tidy), st.none() | st.integers(1, 4))
def test_spaced_text_is_masked_by_whole_words(sentence, keep_first):
    expected = re.sub(r"(?i)(?<!\w)(a b|é|a)(?!\w)", "[mask]", " ".join(sentence.split()[:keep_first]))
    assert Masker(("a", "a b", "é"), keep_first)([sentence])[0][0] == expected


def test_format_1_models_keep_their_masking():
    sentences = ["穿红色衣服", "लाली"]
    assert [masked for masked, _ in Masker(("红色", "लाल"), 2, "format-1")(sentences)] == ["穿红色衣服", "[mask]ी"]


def test_masked_rows_are_counted_and_none_is_an_error(tmp_path):
    rows = [("红色的狗", "a red dog"), ("一只猫", "a cat")]
    corpus = read_corpus(table_data(tmp_path, rows, source="zh", mask={"words": "红色"}), False)
    assert corpus.masked == {"train": 1, "valid": 1} and corpus.splits["train"][0].source == "[mask]的狗"
    assert read_corpus(table_data(tmp_path, rows), False).masked == {}
    for mask in ({"words": "蓝色"}, {"keep_first": 9}):
        with pytest.raises(InputError, match="data.mask changes no row"):
            read_corpus(table_data(tmp_path, rows, source="zh", mask=mask), False)


@pytest.mark.parametrize(
    ("words", "frames"),
    [
        (("rot", "blau"), ("ein {} hut", "das {} auto", "mein {} bus")),
        (("बकरा", "बकरी"), ("एक {} यहाँ", "वह {} था", "मेरा {} आया")),
        (("红色", "黑色"), ("一个{}帽子", "那辆{}汽车", "我的{}巴士")),
        (("นก", "กน"), ("มี{}สอง", "เห็บ{}ตัว", "ชื่อ{}มา")),  # the same letters, in another order
    ],
)
def test_word_accuracy_in_any_script(words, frames):
    rows = [
        Row(1, "a [mask]", frame.format(word), None, (asked,))
        for asked, word in zip("xy", words, strict=True)
        for frame in frames
    ]
    always_the_first = [frame.format(words[0]) for frame in frames] * 2
    assert WordCheck(rows, [])(rows, always_the_first) == {"word_accuracy": 50}
    assert WordCheck(rows, [])(rows, [unicodedata.normalize("NFD", row.target) for row in rows])["word_accuracy"] == 100


def test_word_accuracy_takes_any_reference_and_finds_words_without_spaces():
    train = [Row(1, source, target, None) for source, target in [("红色帽", "red"), ("红色车", "ruby"), ("车", "car")]]
    row = Row(1, "红色的车", "red car", None, more_targets=("ruby car",))
    assert WordCheck(train, ["红色"])([row] * 2, ["ruby car", "blue car"]) == {"word_accuracy": 50}
