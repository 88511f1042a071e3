"""Tables in every format, and with any columns."""

import csv
import gzip
import io
import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from PIL import Image
from pyarrow import parquet

from mmtlab import InputError
from mmtlab.corpus.images import load_image
from mmtlab.corpus.rows import read_corpus
from mmtlab.corpus.table import read_table
from mmtlab.job.data import Columns, Data
from mmtlab.job.load import load_jobs
from mmtlab.job.syntax import dump_yaml

ROWS = [('He said "hi", then; left', ("NA",), "a.png"), ("null", ("007",), "101")]
CELLS = [['He said "hi", then; left', "NA", "a.png"], ["null", "007", 101]]
HEADER = ["source", "target", "image"]


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def workbook(path, **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def as_parquet(path, rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def as_json_lines(path, rows):
    return saved(path.parent, path.name, "".join(json.dumps(row) + "\n" for row in rows))


def data_of(train, **settings):
    return Data(**{"corpus": "table", "train": train, "valid": train, "source": "en", "target": "de", **settings})


@pytest.mark.parametrize(
    "content",
    [
        'source\ttarget\timage\nHe said "hi", then; left\tNA\ta.png\nnull\t007\t101\n',
        'source\ttarget\timage\rHe said "hi", then; left\tNA\ta.png\rnull\t007\t101\r',
        'source\ttarget\timage\rHe said "hi", then; left\tNA\ta.png\rnull\t007\t101\n',
        'source\ttarget\timage\nHe said "hi", then; left\tNA\ta.png\t\n\ufeffnull\t007\t101\t\n',
        'source\ttarget\timage\r\n"He said ""hi"", then; left"\tNA\ta.png\r\nnull\t007\t101\r\n',
        '"source"\t"target"\t"image"\n"He said ""hi"", then; left"\t"NA"\t"a.png"\n"null"\t"007"\t"101"\n',
        'source,target,image\n"He said ""hi"", then; left",NA,a.png\nnull,007,101',
        'source,target,image,notes\r"He said ""hi"", then; left",NA,a.png,"one\n\ntwo, three"\rnull,007,101,\r',
        '\ufeffMy "corpus;;;\n;;;\nImage;"Source ";TARGET;\n'
        'a.png;"He said ""hi"", then; left";NA;\n;;;\n101;null;007;\n\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read_table(saved(tmp_path, "table.csv", content)) == ROWS
    assert read_table(saved(tmp_path, "table.csv.gz", gzip.compress(content.encode()))) == ROWS


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_quoted_cell_may_hold_a_line_break(tmp_path, separator, end):
    content = f'source|target|image{end}"one{end}two"|b|c{end}d|e|f{end}'.replace("|", separator)
    assert read_table(saved(tmp_path, "t.txt", content)) == [("one\ntwo", ("b",), "c"), ("d", ("e",), "f")]


@given(
    st.lists(st.tuples(*[st.text('a ",;\t\n', max_size=5).map("x{}x".format)] * 3), min_size=1), st.sampled_from("\t,;")
)
def test_what_csv_writes_is_read_back_or_asked_about(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([HEADER, *rows])
    file = saved(tmp_path_factory.getbasetemp(), "written.csv", text.getvalue())
    expected = [(source, (target,), image) for source, target, image in rows]
    assert read_table(file, tsv_quotes="spreadsheet") == expected
    try:
        assert read_table(file) == expected
    except InputError as error:
        assert "data.tsv_quotes" in str(error)


def test_an_unmatched_quote_in_a_tsv_is_text(tmp_path):
    never_closed = saved(tmp_path, "t.tsv", 'source\ttarget\n"a\tb\nc\td\n')
    assert read_table(never_closed) == [('"a', ("b",), ""), ("c", ("d",), "")]
    closed_in_another_column = saved(tmp_path, "t.tsv", 'source\ttarget\n"a\tb\nc\td"\n')
    assert read_table(closed_in_another_column) == [('"a', ("b",), ""), ("c", ('d"',), "")]


@pytest.mark.parametrize(
    ("body", "as_text", "as_spreadsheet"),
    [
        ('"a\tb\nc"\td\n', [('"a', "b"), ('c"', "d")], [("a\tb\nc", "d")]),
        ('"a\tb"\t"c\nd"\t"e\tf"\n', [('"a', 'b"', '"c'), ('d"', '"e', 'f"')], [("a\tb", "c\nd", "e\tf")]),
    ],
)
def test_a_tsv_that_is_whole_either_way_is_asked_about(tmp_path, body, as_text, as_spreadsheet):
    columns = len(as_text[0])
    table = saved(tmp_path, "t.tsv", "\t".join(HEADER[:columns]) + "\n" + body)
    with pytest.raises(InputError, match="line 2: .* data.tsv_quotes"):
        read_table(table)
    for quotes, expected in (("text", as_text), ("spreadsheet", as_spreadsheet)):
        entries = read_table(table, tsv_quotes=quotes)
        assert [(source, target, image)[:columns] for source, (target,), image in entries] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('source,target\n"a,b\nc",d\n', "line 2: an unmatched quote"),
        ('source,target\nx,y\na,"b\nc,d\ne,f"\n', "line 3: an unmatched quote"),
        ('source,target\n"a\nb",c\nd,"e\nf,g\n', "line 4: an unmatched quote"),
        ('source,target\n"a,b\n"c",d\n', "line 2: an unmatched quote"),
        ("source,target\na, b,c\n", "line 2: 3 cells"),
        ("source\ttarget\timage\na\tb\n", "line 2: 2 cells"),
        ("source\ttarget\tnotes\na\tb\t\nc\td\te\t\nf\tg\t\n", "line 3: 4 cells, but other rows have 3"),
        ("source\ttarget\tnotes\nc\td\te\t\nf\tg\t\n", "line 2: 4 cells, but other rows have 3"),
        ('source\ttarget\n"a, b"\tc\n', "line 2: .* data.tsv_quotes"),
        ("english\tgerman\na\tb\n", r"no header line.*data.columns.*english \| german"),
        ("source\ttarget\tsource\na\tb\tc\n", "'source' is there twice"),
        ("source\ttarget\na\tb\n\ufeffsource\ttarget\n", "line 3: the header stands here again"),
        ("", "It is empty"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, "table.txt", content))


def test_parquet_json_lines_and_workbooks(tmp_path):
    rows = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
    assert read_table(as_json_lines(tmp_path / "t.jsonl", rows)) == ROWS
    assert read_table(as_parquet(tmp_path / "t.parquet", [row | {"image": str(row["image"])} for row in rows])) == ROWS
    titled = [["My corpus"], [], ["Source ", "TARGET", "image"], CELLS[0], [], CELLS[1]]
    assert read_table(workbook(tmp_path / "t.XLSX", about=[["Read me"]], rows=titled)) == ROWS


def test_a_workbook_with_several_tables_needs_its_sheet(tmp_path):
    book = workbook(tmp_path / "t.xlsx", train=[HEADER, CELLS[0]], dev=[HEADER, CELLS[1]])
    with pytest.raises(InputError, match="sheets train, dev. Choose"):
        read_table(book)
    with pytest.raises(InputError, match="no sheet 'trian'. Did you mean 'train'"):
        read_table(book, sheet="trian")
    splits = read_corpus(
        data_of({"table": book, "sheet": "train"}, valid={"table": book, "sheet": "dev"}), False
    ).splits
    assert [rows[0].target for rows in splits.values()] == ["NA", "007"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.parquet", "source\ttarget\n", "Cannot read .*t.parquet as Parquet"),
        ("t.xlsx", "source\ttarget\n", "Cannot read .*t.xlsx as a workbook"),
        ("t.jsonl", '{"source": "a", "target": "b"}\n{"source": "a"', "line 2: not one whole JSON object"),
        ("t.jsonl", '{"source": "a", "target": "b"}\n\n{"source": "a"}', "line 3: no column 'target'"),
        ("t.jsonl", '{"translation": {"en": "a", "de": "b"}}', "data.columns.*translation.de, translation.en"),
        ("t.jsonl", '{"source": {"en": "a"}, "target": "b"}', "'source' has fields.*source.en"),
        ("t.jsonl", '{"source": ["a", "b"], "target": "b"}', "'source' must hold one piece of text"),
        ("t.jsonl", r'{"source": "\ud83d", "target": "b"}', "half of a character"),
    ],
)
def test_other_formats_name_their_faults(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, name, content))


def test_columns_by_name_and_nested_field(tmp_path):
    columns = Columns(source="translation.en", target="translation.de", image="file_name")
    rows = [{"translation": {"en": source, "de": target}, "file_name": image} for source, (target,), image in ROWS]
    for file in (as_parquet(tmp_path / "t.parquet", rows), as_json_lines(tmp_path / "t.jsonl", rows)):
        assert read_table(file, columns) == ROWS
        with pytest.raises(InputError, match="no column 'filename'.*Did you mean 'file_name'"):
            read_table(file, columns.model_copy(update={"image": "filename"}))
    flat = saved(tmp_path, "t.csv", "File_Name,translation.de,translation.en\nc,b,a\n")
    assert read_table(flat, columns) == [("a", ("b",), "c")]


@pytest.mark.parametrize("separator", "\t,;")
def test_columns_by_number_as_the_hindi_visual_genome_has_them(tmp_path, separator):
    columns = Columns(source=3, target=4, image=1)
    table = saved(tmp_path, "hvg.txt", "101|4|a bus|बस\n102|6|a cup|कप\n".replace("|", separator))
    expected = [("a bus", ("बस",), "101"), ("a cup", ("कप",), "102")]
    assert read_table(table, columns) == expected
    cells = [[101, 4, "a bus", "बस"], [102, 6, "a cup", "कप"]]
    assert read_table(workbook(tmp_path / "hvg.xlsx", rows=cells), columns) == expected
    assert (
        read_table(saved(tmp_path, "titled.txt", f"My corpus{separator * 3}\n" + table.read_text()), columns)
        == expected
    )
    with pytest.raises(InputError, match="line 1: no column '5'.*It has 4"):
        read_table(table, Columns(source=3, target=5))
    shifted = saved(tmp_path, "shifted.txt", table.read_text() + "103|6|a|dog|कुत्ता\n".replace("|", separator))
    with pytest.raises(InputError, match="line 3: 5 cells, but other rows have 4"):
        read_table(shifted, columns)


def test_a_table_with_the_usual_header_may_stand_beside_others(tmp_path):
    usual = saved(tmp_path, "t.tsv", "source\ttarget\timage\na\tb\tc\n")
    for columns in (
        {"source": 6, "target": 7},
        {"source": 1, "target": 2, "image": 3},
        {"source": "en", "target": "de"},
    ):
        assert read_table(usual, Columns(**columns)) == [("a", ("b",), "c")]
    with pytest.raises(InputError, match="this header and data.columns disagree"):
        read_table(usual, Columns(source=2, target=3, image=1))
    with pytest.raises(InputError, match="no column 'traget'. .*Did you mean 'target'"):
        read_table(usual, Columns(target="traget"))


def test_several_references_from_columns_or_lists(tmp_path):
    train = saved(tmp_path, "train.tsv", "source\ttarget\na\tb\n")
    two = saved(tmp_path, "two.tsv", "source\ttarget\tsecond\na\tb\tc\nd\te\t\n")
    listed = as_json_lines(
        tmp_path / "t.jsonl", [{"source": "a", "target": ["b", "c"]}, {"source": "d", "target": "e"}]
    )
    columns = {"target": ["target", "second"]}
    data = data_of(train, valid=two, columns=columns, test={"listed": {"table": listed, "columns": {}}})
    splits = read_corpus(data, False).splits
    for split in ("valid", "listed"):
        assert [row.references for row in splits[split]] == [("b", "c"), ("e",)]
    assert splits["train"][0].references == ("b",)


def test_embedded_images(tmp_path):
    def encoded(colour):
        Image.new("RGB", (2, 2), colour).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    saved(tmp_path, "beside.png", encoded("blue"))
    images = [{"bytes": encoded(colour), "path": "image.png"} for colour in ("red", "lime", "red")]
    rows = [
        {"source": "a", "target": "b", "image": image} for image in [*images, {"bytes": None, "path": "beside.png"}]
    ]
    data = data_of(as_parquet(tmp_path / "t.parquet", rows))
    names = [row.image for row in read_corpus(data, False, tmp_path / "cache").splits["train"]]
    assert names[0] == names[2] != names[1] and not (tmp_path / "cache").exists()
    paths = [row.image for row in read_corpus(data, True, tmp_path / "cache").splits["train"]]
    assert [load_image(path).getpixel((0, 0)).index(255) for path in paths] == [0, 1, 0, 2] and paths[0] == paths[2]
    bare = as_parquet(tmp_path / "bare.parquet", [rows[0] | {"image": image} for image in (encoded("red"), b"<html>")])
    with pytest.raises(InputError, match="bare.parquet, row 2, 'image': not an image"):
        read_corpus(data_of(bare), True, tmp_path / "cache")


def test_a_dump_of_the_settings_loads_again(tmp_path):
    test = "{a: {table: t.xlsx, sheet: '1', columns: {source: en, target: [x, y]}}, b: {source: s, target: [a, b]}}"
    columns = "{source: 6, target: 7}"
    text = f"{{corpus: table, source: ZH, target: no, train: t, valid: v, columns: {columns}, test: {test}}}"
    (job,) = load_jobs(saved(tmp_path, "job.yaml", f"data: {text}"))
    (again,) = load_jobs(saved(tmp_path, "dump.yaml", dump_yaml(job.model_dump(mode="json"))))
    assert again.data == job.data and (job.data.source, job.data.target, job.data.columns.target) == ("zh", "no", ["7"])
