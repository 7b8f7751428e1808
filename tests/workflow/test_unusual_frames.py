"""Frames with unusual column names and dtypes."""

import numpy as np
import pandas as pd
import pytest

from marginkit import TableEncoder, load_dataset, predict_table, train_model, write_review
from marginkit.workflow.audit import load_output_columns
from marginkit.workflow.sources import concat_columns

pytestmark = pytest.mark.filterwarnings("ignore::marginkit.DiagnosticWarning")

N_ROWS = 90
IS_POSITIVE = np.arange(N_ROWS) % 3 == 0


@pytest.fixture
def frame():
    return pd.DataFrame({"fee": np.random.default_rng(0).normal(size=N_ROWS), "y": IS_POSITIVE})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[int(flag)] for flag in IS_POSITIVE], "[1]"),
        ([{"a": int(flag)} for flag in IS_POSITIVE], "{'a': 1}"),
        (pd.arrays.SparseArray(2.5 * IS_POSITIVE, fill_value=0.0), "2.5"),
    ],
    ids=["list", "dict", "sparse"],
)
def test_a_column_of_containers_or_sparse_values_is_explained(frame, values, expected):
    frame["tags"] = values
    model = train_model(load_dataset(frame, "y"), "logistic", folds=0, audit=False).model
    reason = predict_table(model, frame, explain=True)["reasons_for"][0][0]
    assert (reason.column, reason.value) == ("tags", expected)


def test_a_column_of_distinct_lists_is_an_id_or_can_be_dropped(frame):
    frame["tags"] = [[index] for index in range(N_ROWS)]
    assert TableEncoder().fit(frame[["fee", "tags"]], frame["y"]).id_columns_ == ["tags"]
    assert list(load_dataset(frame, "y", drop="tags").X) == ["fee"]


def test_an_id_column_may_be_named_self(frame):
    frame["self"] = [f"https://example.org/{index}" for index in range(N_ROWS)]
    dataset = load_dataset(frame, "y")
    assert load_output_columns(dataset, ["self"])["self"].tolist() == frame["self"].tolist()


def test_the_target_may_be_named_self(frame, tmp_path):
    write_review(load_dataset(frame.rename(columns={"y": "self"}), "self"), tmp_path / "r.xlsx", 9)
    assert "self" in pd.read_excel(tmp_path / "r.xlsx", "Neighbors", engine="openpyxl")


def test_a_prefixed_input_name_is_unique():
    inputs = pd.DataFrame(columns=["prediction", "input_prediction"])
    names = list(concat_columns(inputs, pd.DataFrame(columns=["prediction"])))
    assert names == ["input_input_prediction", "input_prediction", "prediction"]
