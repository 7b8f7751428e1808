import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """Two clusters, in which row 0 has no label and row 7 has the wrong one."""
    is_second_cluster = np.arange(150) % 3 == 0
    x = (np.random.default_rng(0).normal(size=(2, 150)) + 9 * is_second_cluster).round(3)
    labels = np.where(is_second_cluster, "+1", "-1").astype(object)
    labels[[0, 7]] = "", "+1"
    return pd.DataFrame(
        {"case_id": [f"{n:03}" for n in range(150)], "a": x[0], "b": x[1], "y": labels}
    )


def test_the_wrong_row_comes_first_under_the_users_id(marginkit, as_csv, table):
    rows = marginkit("audit", as_csv(table), "--target", "y").rows
    first = rows.iloc[0]
    assert first[["case_id", "row", "given", "suggested"]].tolist() == ["007", "8", "+1", "-1"]
    assert rows["flagged"].tolist() == ["True"] + ["False"] * 148
    assert rows["suspicion"].map(float).is_monotonic_decreasing
    neighbors = table.set_index("case_id").loc[first["neighbors"].split("; ")]
    assert neighbors["y"].tolist() == ["-1"] * 5
    assert (first["neighbors_agreeing"], rows["neighbors_agreeing"].iloc[-1]) == ("0", "5")


def test_without_an_id_rows_are_named_by_their_number_in_the_file(marginkit, as_csv, table):
    first = marginkit("audit", as_csv(table[["a", "b", "y"]]), "--target", "y", "--json").json[0]
    assert (first["row"], first["flagged"]) == (8, True)
    assert {table["y"][number - 1] for number in first["neighbors"]} == {"-1"}


def test_integer_ids_with_a_missing_value_stay_integers(marginkit, as_csv, table, tmp_path):
    table["case_id"] = [str(100 + n) if n != 30 else "" for n in range(150)]
    path = tmp_path / "out.csv"
    summary = marginkit("audit", as_csv(table), "--target", "y", "-o", path, "--json").json
    assert summary["flagged"] == {"+1": 1, "-1": 0}
    assert path.read_text().splitlines()[1].startswith("107,8,+1,-1,")


def test_a_column_that_would_hide_wrong_labels_is_reported(marginkit, as_csv, customers):
    frame = customers().assign(refund=lambda rows: 5 * (rows["churn"] == "yes"))
    assert (
        "table.csv: 'refund' alone predicts"
        in marginkit("audit", as_csv(frame), "--target", "churn").err
    )


@pytest.mark.parametrize("names", [[], ["score", "Score"]])
def test_the_order_of_the_columns_changes_nothing(marginkit, as_csv, customers, names):
    frame = customers()
    for seed, name in enumerate(names):
        frame[name] = np.random.default_rng(seed).normal(size=len(frame)).round(3)
    first, second = (
        marginkit("audit", as_csv(frame.iloc[:, ::step]), "--target", "churn", "--json").json
        for step in (1, -1)
    )
    assert first == second


def test_output_states_the_noise_that_was_assumed(marginkit, as_csv, table, tmp_path):
    table.loc[3:45:3, "y"], table.loc[7, "y"] = "-1", "-1"
    arguments = "audit", as_csv(table), "--target", "y", "-o", tmp_path / "out.csv", "--noise"
    noise = marginkit(*arguments, "missed", "--json").json["noise"]
    assert noise["interval"][0] <= 15 / 149 <= noise["interval"][1] + 0.01
    assert [(entry["true"], entry["given"]) for entry in noise["confusions"]] == [("+1", "-1")]
    assert "An estimated 0.0% of the labels are wrong" in marginkit(*arguments, "none").err
