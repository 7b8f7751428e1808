import pytest

from marginkit import load, predict_table
from tests.fixtures.write_fixtures import FIXTURES


@pytest.mark.filterwarnings("ignore::marginkit.DiagnosticWarning")
def test_predict_takes_an_operating_point(marginkit, churn_model, customers, as_csv):
    path = as_csv(customers(80, 1))
    options = "--top", 7, "--cost", "yes=3", "--coverage", 0.9, "--explain"
    outcome = marginkit("predict", churn_model, path, *options)
    expected = predict_table(load(churn_model), path, top=7, costs={"yes": 3}, coverage=0.9)
    assert outcome.rows["prediction"].tolist() == expected["prediction"].tolist()
    assert (
        outcome.rows["prediction_set"].tolist()
        == expected["prediction_set"].str.join("; ").tolist()
    )
    assert f"probability of {expected.attrs['threshold']:.3g} or more" in outcome.err
    assert "Expected cost: " in outcome.err
    error = marginkit("predict", churn_model, path, "--top", 3, "--threshold", 0.5).error
    assert "only one of --top, --threshold" in error


def test_evaluate_compares_with_training(marginkit, fit_table, customers, as_csv, tmp_path):
    trained = fit_table(customers(), "--folds", 2, "--json").json
    model, path = tmp_path / "m.model", as_csv(customers(200, 1), "new.csv")
    assert marginkit("evaluate", model, path, "--json").json["training_scores"] == trained["scores"]
    options = "--top", 20, "--coverage", 0.8, "--report", tmp_path / "r.html", "--json"
    result = marginkit("evaluate", model, path, *options).json
    assert sum(row[1] for row in result["confusion"]) == 20
    assert "accuracy" not in result["training_scores"]  # it belongs to another threshold
    assert min(result["prediction_sets"]["coverage"].values()) > 0.65
    page = (tmp_path / "r.html").read_text()
    assert all(text in page for text in ["Cumulative gains", "In training", ", chosen"])

    description = marginkit("inspect", model, "--json").json
    assert description["training_scores"] == trained["scores"]
    assert (description["format"], description["threshold"]) == (2, trained["threshold"])
    assert {column["name"] for column in description["columns"]} == {"fee", "plan", "age"}
    assert not any(text.startswith("training rows") for text in description["reveals"])


def test_inspect_says_that_a_format_1_model_holds_rows(marginkit):
    out = marginkit("inspect", FIXTURES / "format_1" / "gabriel.model").out
    assert "Format:    1, written by" in out
    assert "Reveals:   training rows" in out


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_drift_is_reported(marginkit, churn_model, customers, as_csv, command):
    table = customers(300, 1)
    assert "drifted" not in marginkit(command, churn_model, as_csv(table)).err
    outcome = marginkit(command, churn_model, as_csv(table.eval("fee = 1.4 * fee")))
    assert "1 column drifted since training: 'fee' (median " in outcome.err


def test_drift_is_not_taken_for_label_noise(marginkit, churn_model, customers, as_csv):
    table = customers(1500, 1)
    table.loc[::4, "churn"] = table["churn"].map({"yes": "no", "no": "yes"})
    drifted = as_csv(table.eval("age = age + 30"), "drifted.csv")
    for arguments, is_estimated in [
        ([as_csv(table)], True),
        ([drifted], False),
        ([drifted, "--noise", "symmetric"], True),
    ]:
        result = marginkit("evaluate", churn_model, *arguments, "--json").json
        assert bool(result["estimated_on_true_labels"]) == is_estimated
