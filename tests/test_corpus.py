import gzip
import io
import struct
import unicodedata
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmtlab import InputError, RunError
from mmtlab.corpus.fetch import fetch
from mmtlab.corpus.forms import tokenize
from mmtlab.corpus.images import load_image
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.rows import find_image, read_corpus
from mmtlab.corpus.subwords import Subwords
from mmtlab.corpus.table import read_table
from mmtlab.corpus.text import read_lines, tidy
from mmtlab.job.data import Data, Mask

ODD = ['a\t"b"\u00a0c', "d\re\u2028f\x85g", "", "@@ <unk> </s> &apos;"]
ROWS = [('He said "hi", then; left', "NA", "a.png"), ("null", "007", "b.png")]
SUBWORDS = Subwords.learn(["a small <unk> dog &apos;s", "a [mask] dog"] * 2, ["ein kleiner Hund </s> 狗"] * 2, 30, True)


def saved(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean", "\n".join(ODD) + "\n"),
        ("no_final_newline", "\n".join(ODD)),
        ("windows", "\ufeff" + "\r\n".join(ODD) + "\r\n"),
        ("packed.gz", gzip.compress("\n".join(ODD).encode(), mtime=0)),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_only_lf_ends_a_line(tmp_path, name, content):
    assert read_lines(saved(tmp_path, name, content)) == ODD


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("latin", b"ok\nM\xe4dchen\n", "latin, line 2: not UTF-8"),
        ("wide", "ok\n".encode("utf-16-le"), "line 1: not UTF-8"),
        ("mac", "a\rb\rc\r", "CR alone"),
        ("bomb.gz", gzip.compress(b"a" * (30 << 20), 1), "limit of 1 MiB a line"),
        ("cut.gz", gzip.compress(b"a\n" * 999)[:20], "Cannot read"),
    ],
    ids=["latin", "wide", "mac", "bomb", "cut"],
)
def test_unreadable_text_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_lines(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    "content",
    [
        'source\ttarget\timage\nHe said "hi", then; left\tNA\ta.png\nnull\t007\tb.png\n',
        'source\ttarget\timage\r\n"He said ""hi"", then; left"\tNA\ta.png\r\nnull\t007\tb.png\r\n',
        'source,target,image\n"He said ""hi"", then; left",NA,a.png\nnull,007,b.png',
        '\ufeffMy corpus;;;\n;;;\nImage;"Source ";TARGET;\n'
        'a.png;"He said ""hi"", then; left";NA;\n;;;\nb.png;null;007;\n\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read_table(saved(tmp_path, "table.csv", content)) == ROWS


def test_an_unmatched_quote_in_a_tsv_is_text(tmp_path):
    assert read_table(saved(tmp_path, "t.tsv", 'source\ttarget\n"a\tb\nc"\td\n')) == [('"a', "b", ""), ('c"', "d", "")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('source,target\n"a,b\nc",d\n', "line 2: an unmatched quote"),
        ("source,target\na, b,c\n", "line 2: 3 cells"),
        ("source\ttarget\timage\na\tb\n", "line 2: 2 cells"),
        ('source\ttarget\n"a, b"\tc\n', "data.tsv_quotes"),
        ("english\tgerman\na\tb\n", "header line"),
        ("source\ttarget\na\tb\nsource\ttarget\n", "header stands here again"),
        ("source\ttarget\timage\ra\tb\tc\r", "CR alone"),
        ("source\ttarget\timage\ra\tb\tc\n", "CR alone"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, "table.txt", content))


def parallel(folder, sources, targets, names):
    split = {
        key: saved(folder, key, "\n".join(lines) + "\n")
        for key, lines in {"source": sources, "target": targets, "image_list": names}.items()
    }
    return Data(corpus="parallel", source="en", target="de", train=split, valid=split, test={"test": split})


def test_blank_lines_after_the_last_row_are_not_rows(tmp_path):
    data = parallel(tmp_path, ["a", "", "c", "", " "], ["x", "y", ""], ["1", "2", "3", ""])
    assert [row[1:3] for row in read_corpus(data, False).splits["test"]] == [("a", "x"), ("", "y"), ("c", "")]


def test_uneven_files_give_all_three_counts(tmp_path):
    with pytest.raises(InputError, match="source has 5.*target has 6.*image_list has 5"):
        read_corpus(parallel(tmp_path, "abcde", "abcdef", "abcde"), False)


def test_unfit_training_pairs_are_counted_and_test_rows_stay(tmp_path):
    corpus = read_corpus(parallel(tmp_path, ["a", "", "w " * 300, "d"], "abcd", "1234"), False)
    assert [(row.line, row.image) for row in corpus.splits["train"]] == [(1, "1"), (4, "4")]
    assert corpus.left_out == {"train": {"empty": 1, "too long": 1}} and len(corpus.splits["test"]) == 4


def test_missing_images_are_refused_or_dropped(tmp_path):
    data = parallel(tmp_path, "abc", "abc", ["a.jpg#12", "b.jpg", "c.jpg"])
    folders = [saved(tmp_path, name, "").parent for name in ("one/a.jpg", "two/c.jpg")]
    with pytest.raises(InputError, match=r"train: 1 of 3 \(first: row 2, 'b.jpg'(.|\n)*test: 1 of 3"):
        read_corpus(data.model_copy(update={"images": folders}), True)
    for need_images in (True, False):
        kept = read_corpus(data.model_copy(update={"images": folders, "missing_images": "drop"}), need_images)
        assert [row.line for row in kept.splits["test"]] == [1, 3]


def test_image_names_as_other_systems_spell_them(tmp_path):
    file = saved(tmp_path, unicodedata.normalize("NFD", "sub/café.jpg"), "")
    assert find_image("sub\\café.jpg", [tmp_path]) == str(file)


def test_ambigcaps_and_test2018_layouts(tmp_path):
    for split in ("train", "val", "test"):
        for language in ("tr", "en"):
            saved(tmp_path, f"raw/{split}.{language}.gz", gzip.compress(f"{split} {language}\n".encode()))
        saved(tmp_path, f"{split}/index.txt", "0.gif\n")
        saved(tmp_path, f"{split}/0.gif", "")
    row = read_corpus(Data(corpus="ambigcaps", root=tmp_path, source="tr", target="en"), True).splits["valid"][0]
    assert (row.source, row.target, row.image) == ("val tr", "val en", str(tmp_path / "val/0.gif"))
    for name in (
        f"{split}.lc.norm.tok.{lang}" for split in ("train", "val", "test_2018_flickr") for lang in ("en", "cs")
    ):
        saved(tmp_path, f"data/task1/tok/{name}", "made up\n")
    assert list(read_corpus(Data(corpus="multi30k", root=tmp_path, source="en", target="cs"), False).splits) == [
        "train",
        "valid",
        "test2018",
    ]


@pytest.mark.parametrize(
    ("target", "text", "tests"), [("de", "raw", 3), ("fr", "tokenized", 3), ("cs", "tokenized", 1)]
)
def test_real_multi30k(data, target, text, tests):
    corpus = read_corpus(Data(corpus="multi30k", root=data / "multi30k", source="en", target=target, text=text), False)
    assert list(corpus.lines.values()) == [29000, 1014, 1000, 1000, 461][: 2 + tests]


def test_real_3am_overlap(data):
    corpus = read_corpus(Data(corpus="3am", root=data / "3AM", source="en", target="zh"), False)
    assert corpus.overlap()["test"] == {"sentences": 99, "images": 46}


@pytest.mark.parametrize("language", ["en", "de", "fr"])
def test_our_tokenisation_is_multi30ks(data, language):
    task = data / "multi30k/data/task1"
    ours = tokenize([tidy(line) for line in read_lines(task / f"raw/val.{language}.gz")], language)
    assert np.mean(np.array(ours) == np.array(read_lines(task / f"tok/val.lc.norm.tok.{language}"))) > 0.99


@given(st.text() | st.sampled_from([*ODD, "<0x41> ▁x [mask]", "从未见过", "cafe\u0301"]))
def test_subwords_round_trip(text):
    (ids,) = SUBWORDS.encode_target([tidy(text)])
    assert SUBWORDS.decode([ids]) == [tidy(text)]
    assert ids.index(SUBWORDS.end) == len(ids) - 1


def test_masking():
    masker = Masker.of(Mask(colors=True, people=True, words=["hot dog"]))
    assert masker(["A Woman in red, a redwood and a hot dog."]) == [
        ("A [mask] in [mask], a redwood and a [mask].", ("woman", "red", "hot", "dog"))
    ]
    assert Masker.of(Mask(keep_first=2))(["a b c d", "a"]) == [("a b", ("c", "d")), ("a", ())]


@pytest.mark.parametrize(
    ("mode", "form"), [("CMYK", "JPEG"), ("L", "JPEG"), ("I;16", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGB", "WEBP")]
)
def test_any_image_becomes_rgb(tmp_path, mode, form):
    grey = (
        Image.new("I;16", (8, 8), 102 * 257) if mode == "I;16" else Image.new("RGB", (8, 8), (102,) * 3).convert(mode)
    )
    grey.save(tmp_path / "named.jpg", form)
    image = load_image(tmp_path / "named.jpg")
    assert image.mode == "RGB" and image.getpixel((4, 4)) == pytest.approx((102,) * 3, abs=2)


def test_images_stand_upright_on_white(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGBA", (8, 4)).save(tmp_path / "turned.png", exif=exif)
    image = load_image(tmp_path / "turned.png")
    assert (image.size, image.getpixel((0, 0))) == ((4, 8), (255, 255, 255))


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)) + chunk(b"IDAT")
    with pytest.raises(InputError, match="over the limit"):
        load_image(io.BytesIO(header))


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "served").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("corpus", "folder"), [("multi30k", "multi30k"), ("3am", "3AM"), ("commute", "CoMMuTE")])
def test_fetch_gets_only_what_is_missing(tmp_path, mirror, data, corpus, folder):
    (tmp_path / "served/repo").symlink_to(data / folder)
    first = fetch(corpus, tmp_path / "got", f"{mirror}/repo")["downloaded"]
    assert all((tmp_path / "got" / name).read_bytes() == (data / folder / name).read_bytes() for name in first)
    (tmp_path / "got" / first[3]).unlink()
    assert fetch(corpus, tmp_path / "got", f"{mirror}/repo")["downloaded"] == [first[3]]


def test_fetch_keeps_nothing_wrong_and_overwrites_nothing(tmp_path, mirror):
    with pytest.raises(RunError, match="404"):
        fetch("3am", tmp_path / "got", mirror)
    saved(tmp_path, "served/data/images-test.txt", "tampered")
    with pytest.raises(RunError, match="checksum"):
        fetch("3am", tmp_path / "got", mirror)
    assert not list((tmp_path / "got/data").iterdir())
    with pytest.raises(InputError, match="differs"):
        fetch("3am", tmp_path / "served", mirror)
