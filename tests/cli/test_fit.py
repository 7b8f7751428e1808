import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from marginkit import load, read_table


@pytest.mark.parametrize(
    "model", ["auto", "gabriel", "chipclass", "boost", "svm", "moving-points", "spline", "forest"]
)
def test_each_model_fits_and_predicts_the_same_after_loading(
    marginkit, fit_table, customers, as_csv, tmp_path, model
):
    result = fit_table(customers(), "--model", model, "--folds", 2, "--json").json
    assert result["scores"]["roc_auc"]["value"] > 0.75
    assert set(list(result["importances"])[:2]) == {"fee", "plan"}

    later = as_csv(customers(40, seed=1).drop(columns="churn"), "later.csv")
    rows = marginkit("predict", tmp_path / "m.model", later, "--explain").rows
    loaded = load(tmp_path / "m.model")
    assert rows["prediction"].tolist() == loaded.predict(read_table(later)).tolist()
    probabilities = rows[["probability_no", "probability_yes"]].map(float)
    np.testing.assert_array_equal(probabilities, loaded.predict_proba(read_table(later)))
    assert rows["reasons_for"].str.contains("fee = |plan = ").mean() > 0.8


def test_the_summary_describes_the_table_the_positive_class_and_the_scores(fit_table, customers):
    table = customers(103).assign(churn=["Cardiac"] * 20 + ["NonCardiac"] * 80 + ["", "?", ""])
    status, out, err = fit_table(table)
    assert status == 0
    for expected in [
        "100 rows (and 3 without a label)",
        "Positive:  'Cardiac', the rarer class",
        "chosen for the best balanced accuracy",
        "Logistic regression",
        "cannot tell the model from guessing",
    ]:
        assert expected in out
    assert "Excluding 'customer_id'" in err


def test_the_scores_have_intervals_and_baselines_and_the_seed_fixes_them(fit_table, customers):
    first, again, other = (fit_table(customers(), "--json", "--seed", n).json for n in (1, 1, 2))
    assert first == again
    assert first["scores"] != other["scores"]
    reordered = customers()[["plan", "age", "customer_id", "fee", "churn"]]
    assert fit_table(reordered, "--json", "--seed", 1).json == first
    assert (first["rows_tested"], first["folds"]) == (150, 5)
    for name in "roc_auc", "average_precision", "balanced_accuracy", "mcc", "lift":
        for estimate in first["scores"][name], first["baseline"][name]:
            assert first["guessing"][name]["value"] < estimate["low"] < estimate["value"]
            assert estimate["value"] <= estimate["high"]


def test_each_objective_moves_the_threshold(fit_table, customers):
    def get_threshold(*objective):
        return fit_table(customers(300), "--json", "--folds", 0, *objective).json["threshold"]

    assert get_threshold("--cost", "YES=9") == pytest.approx(0.1)
    assert get_threshold("--cost", "yes=9", "--positive", "no") == pytest.approx(0.9)
    assert get_threshold("--optimize", "accuracy") == 0.5
    assert (
        get_threshold("--min-recall", 0.97)
        < get_threshold()
        < get_threshold("--min-precision", 0.9)
    )


def test_subjects_stay_in_one_fold(fit_table):
    rng = np.random.default_rng(0)
    subject = np.arange(60).repeat(5)
    table = pd.DataFrame(rng.normal(size=(60, 6))[subject] + rng.normal(0, 0.01, (300, 6)))
    table = table.add_prefix("x").assign(subject=subject, y=subject % 2)

    def get_auc(frame, *options):
        result = fit_table(frame, "--model", "gabriel", "--json", "--folds", 3, *options).json
        assert "subject" not in result["columns"]
        return result["scores"]["roc_auc"]["value"]

    assert get_auc(table, "--drop", "subject", "--independent-rows") > 0.95
    assert get_auc(table, "--group", "subject") < 0.7
    assert get_auc(table.rename(columns={"subject": "patient_id"})) < 0.7  # an id that repeats


@pytest.mark.parametrize("order", [1, -1])
def test_the_id_that_repeats_most_makes_the_groups(fit_table, customers, order):
    table = customers().drop(columns="customer_id")
    ids = pd.DataFrame({"invoice_id": [0, *range(149)], "patient_id": np.arange(150) // 3})
    notes = fit_table(ids.iloc[:, ::order].join(table), "--folds", 0).err
    assert "'patient_id' repeats, so its rows are held out together" in notes


def test_time_tests_only_later_rows(fit_table, customers):
    table = customers(240)
    table.insert(0, "day", pd.date_range("2024-01-01", periods=240)[::-1])
    result = fit_table(table, "--time", "day", "--json").json
    assert (result["rows_tested"], list(result["columns"])) == (200, ["fee", "plan", "age"])
    assert "--time needs dates or numbers" in fit_table(table, "--time", "plan").error


def test_a_leaky_column_is_reported_and_can_be_dropped(fit_table, customers):
    table = customers()
    table.insert(1, "Refund, EUR", np.where(table["churn"] == "yes", table["age"], np.nan))
    outcome = fit_table(table, "--json", "--folds", 0)
    assert outcome.json["giveaways"] == ["Refund, EUR"]
    assert "'Refund, EUR' alone predicts 'churn'" in outcome.err
    result = fit_table(
        table, "--json", "--folds", 0, "--drop", "Refund, EUR", "--drop", "age,plan"
    ).json
    assert (result["giveaways"], list(result["columns"])) == ([], ["fee"])


def test_a_small_class_gets_fewer_folds_and_a_singleton_class_a_remedy(fit_table, customers):
    outcome = fit_table(customers(13).assign(churn=["a"] * 10 + ["b"] * 3), "--json")
    assert outcome.json["folds"] == 3
    assert "3 folds instead of 5: class 'b'" in outcome.err
    singleton = customers(13).assign(churn=["a"] * 12 + ["b"])
    assert "Class 'b' has only 1" in fit_table(singleton).error
    assert "not tested" in fit_table(singleton, "--folds", 0).out


def test_constant_and_empty_columns_in_a_table_wider_than_long(fit_table):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 50))).add_prefix("x")
    result = fit_table(table.assign(same=1, blank="", y=["a", "b"] * 10), "--json").json
    assert list(result["left_out"]) == ["same", "blank"]
    assert all(0 <= value <= 1 for value in result["scores"]["roc_auc"].values())


def test_libsvm_stays_sparse(marginkit, tmp_path):
    rng = np.random.default_rng(0)
    X, y = (rng.random((80, 9)) < 0.3) * 1.0, np.arange(80) % 2
    X[:, 4] = y
    table, model = tmp_path / "words", tmp_path / "m"
    dump_svmlight_file(X, 2 * y - 1, str(table), zero_based=False)
    with table.open("a") as file:
        file.write("1 5:1 30000:1\n")  # too wide for a dense table
    assert "--model svm" in marginkit("fit", table, "--target", "target").error
    options = ["--target", "target", "--model", "svm", "--folds", 2, "-o", model, "--json"]
    assert next(iter(marginkit("fit", table, *options).json["importances"])) == "x5"
    rows = marginkit("predict", model, table, "--explain").rows
    X, y = load_svmlight_file(table)
    assert rows["prediction"].astype(int).tolist() == load(model).predict(X).tolist() == y.tolist()
    assert rows["reasons_for"][1].startswith("x5 = 1")
    assert marginkit("evaluate", model, table, "--json").json["scores"]["accuracy"]["value"] == 1


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.arange(400) / 7, [], "table.csv: The target 'churn' looks continuous"),
        ("yes", [], "only one value, 'yes'"),
        (None, ["--drop", "feee"], "no column named 'feee'"),
        (None, ["--drop", "churn"], "'churn' is the target"),
        (None, ["--drop", "fee,plan,age,customer_id"], "No column is left"),
        (None, ["--positive", "maybe"], "the classes are 'no', 'yes'"),
        (None, ["--cost", "yes"], "as in Yes=5"),
        (None, ["--cost", "yes=2", "--optimize", "f1"], "only one of"),
        (None, ["--min-recall", "90"], "--min-recall"),
        (None, ["--folds", "1"], "2 or more"),
        (None, ["--kind", "age"], "as in zip=category"),
        (None, ["--model", "knn"], "chipclass"),
    ],
)
def test_bad_input_gets_one_message(fit_table, customers, tmp_path, labels, options, message):
    table = customers(400) if labels is None else customers(400).assign(churn=labels)
    assert message in fit_table(table, *options).error
    assert not (tmp_path / "m.model").exists()


def test_a_repeating_id_never_leaks_unnoticed(fit_table):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(40), 4)
    frame = pd.DataFrame(rng.normal(size=(40, 3))[subjects] + rng.normal(0, 0.01, (160, 3)))
    frame = frame.add_prefix("x").assign(patient_id=subjects, day=rng.integers(0, 50, 160))
    frame["y"] = subjects % 2

    def fit(*options):
        result = fit_table(frame, "--model", "gabriel", "--json", *options).json
        return result["scores"]["roc_auc"]["value"], " ".join(result["cautions"])

    auc, cautions = fit("--drop", "day,patient_id")
    assert (auc < 0.7, cautions) == (True, "")
    assert fit("--drop", "day", "--independent-rows")[0] > 0.9
    assert "group='patient_id'" in fit("--group", "day")[1]
    assert fit("--time", "day", "--group", "patient_id")[1] == ""


def test_a_rising_class_prior_does_not_inflate_the_auc(fit_table):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": np.arange(400) * 3.5, "noise": rng.normal(size=400)})
    frame["y"] = rng.random(400) < np.linspace(0.05, 0.95, 400)
    result = fit_table(frame, "--time", "day", "--json").json
    assert result["scores"]["roc_auc"]["value"] == pytest.approx(0.5, abs=0.1)
    assert "cannot tell the model from guessing" in result["verdict"]


def test_a_declared_category_holds_in_every_command(marginkit, fit_table, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"code": rng.integers(0, 12, 200), "noise": rng.normal(size=200)})
    kind, table = ["--kind", "code=category"], tmp_path / "table.csv"
    assert fit_table(frame.assign(y=frame["code"] % 2), *kind, "--folds", 0).status == 0
    rows = marginkit("predict", tmp_path / "m.model", table, "--explain").rows
    assert rows["prediction"].tolist() == [str(code % 2) for code in frame["code"]]
    options = ["--target", "y", "--models", "logistic"]
    assert "logistic 1.000" in " ".join(marginkit("compare", table, *options, *kind).out.split())
