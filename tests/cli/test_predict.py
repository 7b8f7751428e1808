import json

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from marginkit import LogisticClassifier, RebalancedSVC, TableEncoder, load, save
from marginkit.tables.blocks import BLOCK_ROWS


def test_a_row_for_each_row_with_its_id(marginkit, churn_model, customers, as_csv):
    table = customers(30, seed=1)[::-1]
    rows = marginkit("predict", churn_model, as_csv(table)).rows
    assert list(rows) == ["customer_id", "prediction", "probability_no", "probability_yes"]
    assert rows["customer_id"].tolist() == table["customer_id"].tolist()
    kept = marginkit("predict", churn_model, as_csv(table), "--keep", "churn,age").rows
    assert kept["churn"].tolist() == table["churn"].tolist()
    assert kept["age"].tolist() == table["age"].astype(str).tolist()


def test_order_extra_columns_and_notation_change_nothing(marginkit, churn_model, customers, as_csv):
    table = customers(30, seed=1)
    usual = marginkit("predict", churn_model, as_csv(table)).out
    other = as_csv(table.iloc[:, ::-1].assign(extra="x"), sep=";", decimal=",")
    assert marginkit("predict", churn_model, other).out == usual


def test_a_new_category_and_missing_values_are_handled(marginkit, churn_model, customers, as_csv):
    outcome = marginkit("predict", churn_model, as_csv(customers(3).assign(plan="weekly", fee="?")))
    assert outcome.rows["probability_yes"].map(float).between(0.01, 0.99).all()
    assert "'plan' has new values, which count as unknown: 'weekly'" in outcome.err


def test_a_missing_column_or_an_invalid_value_is_named_and_keeps_the_old_output(
    marginkit, churn_model, customers, as_csv, tmp_path
):
    old = tmp_path / "old.csv"
    old.write_text("old")
    for table, message in [
        (customers(3).drop(columns="fee"), "no column named 'fee'"),
        (
            customers(3).assign(age=["20", "old", "30"]),
            "Column 'age' holds numbers, but data row 2",
        ),
    ]:
        error = marginkit("predict", churn_model, as_csv(table), "-o", old).error
        assert message in error
        assert "table.csv" in error
    assert old.read_text() == "old"


@pytest.mark.parametrize(
    "labels", [("None", "Mild"), ("007", "07"), ("+1", "-1"), ("0", "10"), ("1.0", "1.50")]
)
def test_labels_come_back_as_written(marginkit, fit_table, customers, tmp_path, labels):
    table = customers(60)
    table["churn"] = np.where(table["fee"] > 50, *labels)
    assert (
        fit_table(table, "--folds", 0, "--positive", labels[1], "--json").json["positive"]
        == labels[1]
    )
    rows = marginkit("predict", tmp_path / "m.model", tmp_path / "table.csv").rows
    assert (rows["prediction"] == table["churn"]).mean() > 0.9
    assert {f"probability_{label}" for label in labels} < set(rows)
    assert {str(label) for label in load(tmp_path / "m.model").predict(table)} == set(labels)


def test_formulas_stay_text(marginkit, fit_table, customers, tmp_path):
    table = customers(60).rename(columns={"fee": "=2+2"}).replace({"yes": "=1+1"})
    fit_table(table, "--folds", 0)
    rows = marginkit("predict", tmp_path / "m.model", tmp_path / "table.csv", "--explain").rows
    assert set(rows["prediction"]) == {"no", "'=1+1"}
    assert rows["reasons_for"].str.startswith("'=2+2 = ").any()


def test_reasons_follow_the_label_that_the_threshold_gave(marginkit, churn_model, as_csv):
    table = pd.DataFrame({"fee": [80, 20, 62], "plan": ["yearly", "monthly", "yearly"], "age": 50})
    high, low, _ = marginkit("predict", churn_model, as_csv(table), "--explain", "--json").json
    assert (high["prediction"], low["prediction"]) == ("yes", "no")
    for row, fee, plan in [(high, "80", "yearly"), (low, "20", "monthly")]:
        assert list(row["reasons_for"][0].values())[:2] == ["fee", fee]
        assert list(row["reasons_against"][0].values())[:2] == ["plan", plan]


def test_saved_model_cites_no_training_row(marginkit, fit_table, customers, as_csv, tmp_path):
    fit_table(customers(), "--model", "gabriel", "--folds", 0)
    later = as_csv(customers(20, seed=1), "later.csv")
    rows = marginkit("predict", tmp_path / "m.model", later, "--explain", "--json").json
    assert [row["rows_for"] + row["rows_against"] for row in rows] == [[]] * 20


def test_batches_are_concatenated_in_csv_and_json(
    marginkit, churn_model, customers, as_csv, tmp_path
):
    table, path = customers(BLOCK_ROWS + 5), tmp_path / "rows.json"
    rows = marginkit("predict", churn_model, as_csv(table)).rows
    summary = marginkit("predict", churn_model, tmp_path / "table.csv", "-o", path, "--json").json
    expected = load(churn_model).predict(table).tolist()
    assert rows["prediction"].tolist() == expected
    assert [row["prediction"] for row in json.loads(path.read_text())] == expected
    assert (summary["rows"], summary["predictions"]["yes"]) == (len(table), expected.count("yes"))


def test_a_file_without_a_header_is_read_like_the_training_file(
    marginkit, customers, as_csv, tmp_path
):
    table, model = customers()[["churn", "fee", "age"]], tmp_path / "m"
    options = ["--target", "column_1", "--model", "svm", "--folds", 0, "-o", model]
    assert marginkit("fit", as_csv(table, header=False), *options).status == 0
    with_target = marginkit("predict", model, tmp_path / "table.csv").rows
    assert marginkit("predict", model, as_csv(table[["fee", "age"]], header=False)).rows.equals(
        with_target
    )


def test_models_saved_from_python(marginkit, customers, as_csv, tmp_path):
    table, path = customers(), tmp_path / "m"
    X, y = table[["fee", "age"]], table["churn"]
    for model, rows in [
        (make_pipeline(TableEncoder(), LogisticClassifier()), table.drop(columns="churn")),
        (RebalancedSVC(), X),
        (LogisticClassifier(), X.to_numpy()),
    ]:
        save(model.fit(rows, y), path)
        output = marginkit("predict", path, as_csv(X if rows.shape[1] == 2 else table)).rows
        assert output["prediction"].tolist() == model.predict(rows).tolist()
    assert "2 unnamed columns" in marginkit("predict", path, as_csv(table)).error
    assert (
        "no reference values for --explain"
        in marginkit("predict", path, as_csv(X), "--explain").error
    )
    save(LogisticClassifier(), path)
    assert "no fitted classifier" in marginkit("predict", path, as_csv(X)).error


def test_kept_columns_are_as_written_even_if_they_are_features(
    marginkit, churn_model, customers, as_csv
):
    path = as_csv(customers(2).assign(fee=["$50.10", "?"], age=["030", "41"]))
    rows = marginkit("predict", churn_model, path, "--keep", "Fee,age,PLAN").rows
    assert rows[["fee", "age"]].to_numpy().tolist() == [["$50.10", "030"], ["?", "41"]]
    default = marginkit("predict", churn_model, path).rows
    pd.testing.assert_frame_equal(rows.drop(columns=["fee", "age", "plan"]), default)


def test_new_missing_values_and_changed_units_are_reported(
    marginkit, churn_model, customers, as_csv
):
    rows = customers(20, seed=1)
    assert "Note" not in marginkit("predict", churn_model, as_csv(rows)).err
    notes = marginkit("predict", churn_model, as_csv(rows.assign(fee=rows.fee * 100, age=None))).err
    assert "missing values in 'age', unlike" in notes
    assert "Most values of 'fee' are far" in notes


@pytest.mark.parametrize(
    ("trained", "later"),
    [("cp1250", "cp1250"), ("cp1250", "utf-8"), ("utf-16", "utf-8-sig"), ("cp1250", "utf-16-be")],
)
def test_a_later_table_follows_the_code_page_of_training_unless_it_is_unicode(
    marginkit, customers, as_csv, tmp_path, trained, later
):
    frame, model = customers().replace({"monthly": "Łódź", "yearly": "Płock"}), tmp_path / "m"
    options = ["--target", "churn", "--model", "svm", "--folds", 0, "--encoding", trained]
    assert marginkit("fit", as_csv(frame, encoding=trained), *options, "-o", model).status == 0
    rows = marginkit("predict", model, as_csv(frame, encoding=later), "--keep", "plan").rows
    assert rows["plan"].tolist() == frame["plan"].tolist()
    assert rows["prediction"].tolist() == load(model).predict(frame).tolist()
