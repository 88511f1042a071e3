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
from PIL import Image, ImageOps

from mmtlab import InputError, RunError
from mmtlab.corpus.fetch import fetch
from mmtlab.corpus.finding import find_image
from mmtlab.corpus.forms import tokenize
from mmtlab.corpus.images import load_image
from mmtlab.corpus.masking import Masker
from mmtlab.corpus.rows import read_corpus
from mmtlab.corpus.subwords import Subwords
from mmtlab.corpus.text import read_lines, tidy
from mmtlab.job.data import Data, Mask
from mmtlab.job.load import validated

ODD = ['a\t"b"\u00a0c', "d\re\u2028f\x85g", "", "@@ <unk> </s> &apos;"]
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
        ("joined_with_cat", "".join(f"\ufeff{line}\n" for line in ODD)),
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


def test_image_names_without_a_suffix(tmp_path):
    files = [str(saved(tmp_path, name, "")) for name in ("101.jpg", "a.b.HEIC", "7", "7.png")]
    assert [find_image(name, [tmp_path]) for name in ("101", "a.b", "7", "101.png", "")] == [*files[:3], None, None]


def test_a_path_that_does_not_exist_is_called_that(tmp_path):
    data = parallel(tmp_path, "a", "b", ["a.jpg"])
    for name in ("gone.tsv", "gone.xlsx", "gone.parquet", "gone.jsonl"):
        with pytest.raises(InputError, match=f"{name}: no such file"):
            read_corpus(Data(**data.model_dump() | {"train": tmp_path / name}), False)
    for missing_images in ("refuse", "drop"):
        with pytest.raises(InputError, match="gone.{2}no such folder"):
            read_corpus(data.model_copy(update={"images": [tmp_path / "gone"], "missing_images": missing_images}), True)
    with pytest.raises(InputError, match="is a folder. Name a file"):
        read_lines(tmp_path)
    with pytest.raises(InputError, match="gone.png: no such file"):
        load_image(tmp_path / "gone.png")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"root": ["a", "b"]}, "root: give one path, not a list."),
        ({"valid": {"table": {"a": "b"}}}, "valid.table: give one path."),
        ({"test": {"my set": "a.tsv"}}, "'my set' cannot be a name. Use up to 80 letters"),
        ({"mask": "red"}, "mask: give its settings by name, such as {keep_first: ...}."),
        ({"columns": {"source": 1, "target": "de"}}, "columns: give names for all of the columns, or numbers for all."),
        ({"columns": {"source": 0, "target": 1}}, "columns: columns are numbered from 1."),
        ({"columns": {"source": "target"}}, "give a different column for each"),
    ],
)
def test_wrong_settings_are_told_in_plain_words(settings, message):
    with pytest.raises(InputError) as refusal:
        validated(Data, {"corpus": "3am", "root": ".", "source": "en", "target": "zh", **settings}, "job")
    assert message in str(refusal.value)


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
    ("mode", "form"),
    [("CMYK", "JPEG"), ("L", "JPEG"), ("I;16", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGB", "WEBP"), ("RGB", "HEIF")],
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


def gradient():
    return Image.fromarray(np.linspace(0, 255, 32 * 16 * 3).astype(np.uint8).reshape(16, 32, 3))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
def test_every_orientation_is_turned_once(form):
    for orientation in range(1, 9):
        stored, file = gradient(), io.BytesIO()
        stored.getexif()[0x0112] = orientation
        stored.save(file, form, exif=stored.getexif().tobytes(), quality=95, compression="jpeg")
        expected = np.asarray(ImageOps.exif_transpose(stored), float)
        assert np.abs(np.asarray(load_image(load_image(file))) - expected).mean() < 3


def test_odd_exif_costs_neither_the_picture_nor_its_orientation(tmp_path):
    orientation, resolution_as_text = struct.pack(">HHIHH", 274, 3, 1, 6, 0), struct.pack(">HHI4s", 282, 2, 3, b"72")
    odd = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + orientation + resolution_as_text + bytes(4)
    for name, exif, size in [("odd.jpg", odd, (16, 32)), ("junk.png", b"Exif\0\0junk", (32, 16))]:
        gradient().save(tmp_path / name, exif=exif)
        assert load_image(tmp_path / name).size == size


@pytest.mark.parametrize(
    ("kind", "white"),
    [
        *[(np.float32, white) for white in (0.01, 1, 1.02, 255, 1000)],
        *[(np.int32, white) for white in (255, 65535, 2**31 - 1)],
        *[(np.uint16, white) for white in (255, 1023, 4095, 65535)],
    ],
)
def test_deep_grey_is_the_picture(tmp_path, kind, white):
    Image.fromarray((np.array([[0, 0.2, 0.6, 1]]) * white).astype(kind)).save(tmp_path / "deep.tif")
    assert np.asarray(load_image(tmp_path / "deep.tif"))[0, :, 1] == pytest.approx([0, 51, 153, 255], abs=1)


def test_float_grey_may_be_negative_or_missing():
    grey = Image.fromarray(np.array([[-1, 0, np.nan, 1]], np.float32))
    assert np.asarray(load_image(grey))[0, :, 0].tolist() == [0, 128, 0, 255]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP", "HEIF"])
def test_any_damage_gives_a_picture_or_names_the_file(tmp_path, form):
    whole, rng, refused = io.BytesIO(), np.random.default_rng(0), 0
    gradient().save(whole, form)
    for attempt in range(30):
        damaged = np.frombuffer(whole.getvalue(), np.uint8).copy()
        damaged[rng.integers(0, min(200, len(damaged)), 2)] = rng.integers(0, 256, 2)
        file = saved(tmp_path, "damaged.jpg", damaged.tobytes()[: None if attempt else 60])
        try:
            assert load_image(file).mode == "RGB"
        except InputError as error:
            refused += 1
            assert str(error).startswith(f"{file}: ")
    assert refused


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
    first = fetch(corpus, tmp_path / "got", f"{mirror}/repo").downloaded
    assert all((tmp_path / "got" / name).read_bytes() == (data / folder / name).read_bytes() for name in first)
    (tmp_path / "got" / first[3]).unlink()
    assert fetch(corpus, tmp_path / "got", f"{mirror}/repo").downloaded == [first[3]]


def test_fetch_keeps_nothing_wrong_and_overwrites_nothing(tmp_path, mirror):
    with pytest.raises(RunError, match="404"):
        fetch("3am", tmp_path / "got", mirror)
    saved(tmp_path, "served/data/images-test.txt", "tampered")
    with pytest.raises(RunError, match="checksum"):
        fetch("3am", tmp_path / "got", mirror)
    assert not list((tmp_path / "got/data").iterdir())
    with pytest.raises(InputError, match="differs"):
        fetch("3am", tmp_path / "served", mirror)
