"""marginkit inspect."""

import json
import re

import pytest

from marginkit.cli import main

ROWS = [f"{n};{n * 7 % 11},5;{'uv'[n % 2]};{['007', '07'][n % 3 > 0]}\n" for n in range(30)]


@pytest.fixture
def inspect(tmp_path, capsys):
    def inspect(text, *options, status=0):
        (tmp_path / "t.csv").write_text(text)
        assert main(["inspect", str(tmp_path / "t.csv"), *options]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in options else out + err

    return inspect


def make_text(*more):
    return "".join(["Trial\n\nid;dose;arm;y\n", *ROWS, *more])


def get_kinds(result):
    return [column["kind"] for column in result["columns"]]


def test_every_inferred_setting_is_shown_as_its_option(inspect):
    text = inspect(make_text("Source: us\n"))
    assert "30 rows, 4 columns" in text
    assert (
        "--separator semicolon --decimal ',' --skip-rows 2 --header-rows 1 --skip-footer 1" in text
    )
    assert "left out: it is named like an id" in text


def test_json(inspect):
    result = inspect(make_text(), "--target", "Y", "--json")
    assert (result["rows"], result["reading"]["separator"]) == (30, ";")
    assert result["classes"] == {"07": 20, "007": 10}
    assert get_kinds(result) == ["id", "number", "category", "target"]
    assert result["columns"][2]["features"] == ["arm=v"]


def test_overrides(inspect):
    result = inspect(make_text(), "--kind", "id=number", "--skip-footer", "5", "--json")
    assert (result["rows"], get_kinds(result)[0]) == (25, "number")
    assert "no column named 'size'" in inspect(make_text(), "--kind", "size=number", status=2)


def test_a_column_that_fit_would_reject_does_not_hide_the_others(inspect):
    result = inspect(make_text("30;much;u;07\n"), "--json")
    assert get_kinds(result) == ["id", "refused", "category", "category"]
    assert "data row 31 has 'much'" in result["columns"][1]["use"]


def test_a_libsvm_file_too_wide_for_a_frame(inspect):
    assert inspect("1 1:1\n0 90000:1\n", "--json")["rows"] == 2


def test_a_bad_file_gets_one_message(inspect):
    assert re.search(r"t\.csv.* empty", inspect("", status=2))


def test_a_target_that_fit_would_reject_is_reported(marginkit, customers, as_csv):
    (note,) = marginkit("inspect", as_csv(customers()), "--target", "fee", "--json").json["notes"]
    assert "looks continuous" in note
