"""Delimited text in its common dialects."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marginkit import read_table
from marginkit.tables import Reading, blocks, load_table

CLEAN = pd.DataFrame(
    {
        "city": ["Köln", "Saint Malo, sur mer", "Oslo"] * 8,
        "age": np.arange(24) * 7 % 50 + 20,
        "dose": np.arange(24) * 5 % 17 + 0.25,
        "effect": ["None", "Mild"] * 12,
    }
)
TEXT = CLEAN.to_csv(index=False)
HEADER, *ROWS = TEXT.splitlines(keepends=True)
BODY = "".join(ROWS)


@pytest.fixture
def load_text(tmp_path):
    def load_text(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_table(path, Reading(**options))

    return load_text


EQUIVALENT_FILES = {
    "clean": TEXT,
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "pipes": CLEAN.to_csv(index=False, sep="|"),
    "aligned with spaces": CLEAN.to_csv(index=False, sep=";")
    .replace("Saint Malo, sur mer", '"Saint Malo, sur mer"')
    .replace(";", "   "),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces before quotes": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "sep line": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "utf-8 with a BOM": TEXT.encode("utf-8-sig"),
    "utf-16": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "bzip2": bz2.compress(TEXT.encode(), 1),
    "xz": lzma.compress(TEXT.encode(), preset=0),
    "blank rows": "\n" + HEADER + "\n" + "".join([*ROWS[:5], "  \n,,,\n", *ROWS[5:]]) + ",,,\n\n",
    "a blank line after each row": TEXT.replace("\n", "\r\r\n"),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators in the data": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + BODY,
}
FILES_WITH_NOTES = {
    "title": "Trial results, 2024\n\n" + TEXT,
    "padded title": "Trial results,,,\n,,,\n" + TEXT,
    "details": "Exported:,2024-01-31\nRows,24\nBy,Ann\n" + TEXT,
    "comments": "# made by a, b, c, d\n" + TEXT,
    "groups above the names": "Patient,,Treatment,\n" + TEXT,
    "units": HEADER + ",years,mg,\n" + BODY,
    "dashes for units": HEADER + ",-,-,\n" + BODY,
    "a rule": HEADER + "-----+-----\n" + BODY,
    "total": TEXT + "Total,1000,200.5,\n",
    "unnamed sums": TEXT + f",{CLEAN.age.sum()},{CLEAN.dose.sum()},\n",
    "average": TEXT + "Average,40.5,8.1,\n",
    "source": TEXT + "\nSource: ward 3, 2024\nAll rights reserved\n",
    "padded source": TEXT + "Source: ward 3,,,\n",
    "row count": TEXT + "(24 rows)\n",
    "code fence": f"```csv\n{TEXT}```\n",
    "joined files": "".join([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
}


@pytest.mark.parametrize("block_rows", [5, 1000])
@pytest.mark.parametrize("name", EQUIVALENT_FILES | FILES_WITH_NOTES)
def test_dialect_variants_give_the_same_frame(load_text, monkeypatch, name, block_rows):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", block_rows)
    frame, _, notes = load_text((EQUIVALENT_FILES | FILES_WITH_NOTES)[name])
    pd.testing.assert_frame_equal(frame, CLEAN)
    assert bool(notes) == (name in FILES_WITH_NOTES)


@pytest.mark.parametrize("name", FILES_WITH_NOTES)
def test_detected_options_reproduce_the_frame(load_text, name):
    options = load_text(FILES_WITH_NOTES[name]).dialect._asdict()
    del options["names"], options["compression"]
    pd.testing.assert_frame_equal(load_text(FILES_WITH_NOTES[name], **options).frame, CLEAN)


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        (BODY, ["column_1", "column_2", "column_3", "column_4"], 24),
        ("A title\n" + BODY, ["column_1", "column_2", "column_3", "column_4"], 24),
        ("1,5;2,5;a\n3,5;1,5;b\n", ["column_1", "column_2", "column_3"], 2),
        ("?,?,a\n" + "1,2,a\n3,4,b\n" * 4, ["column_1", "column_2", "column_3"], 9),
        ("x,s\n" + "x,f\nb,s\n" * 5, ["column_1", "column_2"], 11),
        ("cap,odor\n" + "x,f\nb,s\n" * 5, ["cap", "odor"], 10),
        ("Survey,,\ncap,odor,y\n" + "x,f,p\nb,s,e\n" * 5, ["cap", "odor", "y"], 10),
        ("0,1,2\n" + "0.5,0.1,1\n0.7,0.2,0\n" * 3, ["0", "1", "2"], 6),
        ("0,1,2,y\n" + "0.5,0.1,3,1\n0.7,0.2,4,0\n" * 3, ["0", "1", "2", "y"], 6),
        ("2019,2021,kind\n" + "5,1,a\n7,2,b\n" * 3, ["2019", "2021", "kind"], 6),
        (",a,b\n0,u,x\n1,v,x\n2,u,y\n", ["column_1", "a", "b"], 3),
        ('"a" "b"\n"r1" 2 3\n"r2" 4 5\n', ["column_1", "a", "b"], 2),
        ("a,a,b\n1,2,3\n", ["a", "a_2", "b"], 1),
        ("a,b\nu,v\n", ["a", "b"], 1),
        ("who,ticket,y\nA,x1,0\nB,x2,1\nC,x3,0\n" + "D,12,1\n" * 9, ["who", "ticket", "y"], 12),
        ("n,said\n" + ('1,"' + "a line\n" * 47 + '"\n') * 60, ["n", "said"], 60),
        ("dose\n1.5\n2.5\n", ["dose"], 2),
        ("x,y\nabc,u\n1,u\n2,v\n3,u\n4,v\n", ["x", "y"], 5),
        ("a,b,c,d\n,,1,\n1,2,3,4\n5,6,7,8\n", ["a", "b", "c", "d"], 3),
    ],
    ids=lambda value: str(value)[:16],
)
def test_header_detection(load_text, text, names, n_rows):
    frame = load_text(text).frame
    assert (frame.columns.tolist(), len(frame)) == (names, n_rows)


@pytest.mark.parametrize("row", ["Paris,,,", "Total,31,2.5,Mild", "Average,31,2.5,Mild", ",31,,"])
def test_a_last_row_that_could_be_data_is_kept(load_text, row):
    assert len(load_text(f"{TEXT}{row}\n").frame) == 25


def test_blank_row_in_a_one_column_table_gives_a_note(load_text):
    frame, _, notes = load_text("x\n1\n\n2\n?\n")
    assert len(frame) == 3
    assert "Write ? for a missing value" in notes[0]


def test_detected_options_can_be_overridden(load_text):
    assert len(load_text(FILES_WITH_NOTES["total"], skip_footer=0).frame) == 25
    assert len(load_text(TEXT, skip_footer=3).frame) == 21
    assert load_text(TEXT, header_rows=0).frame.iloc[0].tolist() == CLEAN.columns.tolist()
    assert load_text(TEXT, skip_rows=1, header_rows=1).frame.columns[0] == "Köln"
    assert load_text("a:b\n1:2\n", separator=":").frame.shape == (1, 2)


@pytest.mark.parametrize(
    ("encoding", "city"),
    [("cp1252", "Größe €"), ("cp1252", "café"), ("cp1251", "Москва"), ("utf-16-le", "Łódź")],
)
def test_common_encodings_are_detected_and_code_pages_noted(load_text, encoding, city):
    frame, _, notes = load_text(TEXT.replace("Köln", city).encode(encoding))
    pd.testing.assert_frame_equal(frame, CLEAN.replace("Köln", city))
    assert len(notes) == encoding.startswith("cp")
    assert all(f"read as {encoding}" in note and city in note for note in notes)


def test_cp1251_labels_are_decoded(load_text):
    table = load_text(("age,status\n" + "31,ушёл\n45,остался\n" * 5).encode("cp1251"))
    assert table.frame.status.tolist() == ["ушёл", "остался"] * 5
    assert table.dialect.encoding == "cp1251"


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "ушёл"), ("cp1251", "да"), ("cp1252", "José"), ("cp1252", "£")],
)
def test_one_word_decides_the_code_page_of_an_english_table(load_text, encoding, word):
    text = "customer,city,status\n" + f"Smith,London,stayed\nJones,New York,{word}\n" * 30
    assert load_text(text.encode(encoding)).frame.status[1] == word


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_cell_may_exceed_the_default_limit_of_the_csv_module(load_text, quote):
    limit, cell = csv.field_size_limit(), "ab " * 50_000 + "c"
    text = "".join([HEADER, *ROWS[:3], f"{quote}{cell}{quote},31,2.5,Mild\n", *ROWS[3:]])
    assert load_text(text).frame.city[3] == cell
    assert csv.field_size_limit() == limit


def test_another_code_page_gives_a_note_with_a_decoded_sample(load_text):
    content = TEXT.replace("Köln", "Łódź").encode("cp1250")
    frame, _, [note] = load_text(content)
    assert frame.city[0] in note
    assert "`encoding`" in note


def test_bom_is_removed_when_the_encoding_is_specified(load_text):
    content = EQUIVALENT_FILES["all quoted"].encode("utf-8-sig")
    pd.testing.assert_frame_equal(load_text(content, encoding="utf-8").frame, CLEAN)


@pytest.mark.parametrize("encoding", ["cp850", "mac_roman"])
def test_other_encodings_can_be_named(load_text, encoding):
    frame, _, notes = load_text(TEXT.encode(encoding), encoding=encoding)
    pd.testing.assert_frame_equal(frame, CLEAN)
    assert not notes


def test_long_file_with_an_ascii_prefix_is_read_as_utf_8(load_text):
    text = HEADER + "Oslo,31,2.5,Mild\n" * 70_000 + BODY
    assert "Köln" in set(load_text(text).frame.iloc[:, 0])
    with pytest.raises(ValueError, match=r"not text in utf-8, near.*`encoding="):
        load_text(text.encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        (HEADER, "no rows of data"),
        (HEADER * 3, "no rows of data"),
        (TEXT + "Oslo,31,2,5,Mild\n" + BODY, "Line 26 has 5 cells.*quotes"),
        (TEXT + "Oslo,31\n" + BODY, "Line 26 has 2 cells"),
        (TEXT + "Oslo,3", "Line 26 has 2 cells"),
        (TEXT + '"Saint Malo, sur mer",3', "Line 26 has 2 cells"),
        (TEXT + '"Oslo,31,2.5,Mild\n' + BODY, "Line 26 opens a quote"),
        (TEXT + 'Oslo,31,2.5,"Mild\n' + "Oslo,31,2.5,Mild\n" * 200, "Line 26 opens a quote"),
        ("x,y\n" + "1,5,a\n2,5,b\n" * 3, "Line 2 has 3 cells"),
        (gzip.compress(TEXT.encode())[:-20], "truncated"),
        ('[{"a": 1, "b": 2}]', "JSON"),
        ("<html><table>", "HTML"),
    ],
    ids=lambda value: str(value)[-16:],
)
def test_malformed_file_raises_with_its_cause(load_text, content, message):
    with pytest.raises(ValueError, match=message):
        load_text(content)


def test_read_table_warns_of_rows_that_it_skips(tmp_path):
    (tmp_path / "t.csv").write_bytes(FILES_WITH_NOTES["total"].encode())
    with pytest.warns(UserWarning, match="Skipped 1 row below the table, from 'Total"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "options", [{"decimal": ";"}, {"separator": "::"}, {"skip_rows": -1}, {"encoding": "rot13"}]
)
def test_invalid_options_raise(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Reading(**options)


@given(
    st.lists(st.lists(st.text('ab ,;"\né', max_size=5), min_size=2, max_size=2), min_size=1),
    st.sampled_from(",;\t"),
    st.integers(1, 4),
)
def test_csv_round_trips_with_any_block_size(tmp_path_factory, rows, separator, size):
    rows = [[f"r{number}", *row] for number, row in enumerate(rows * 40)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["k", "u", "v"], *rows])
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_ROWS", size * 7)
        frame = read_table(path, separator=separator, skip_rows=0, header_rows=1, skip_footer=0)
    assert frame.astype("str").fillna("").to_numpy().tolist() == [
        [c.strip() for c in row] for row in rows
    ]
