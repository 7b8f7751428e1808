import pytest
from sklearn import metrics

from marginkit import LogisticClassifier, load, save


def test_the_scores_are_those_of_the_saved_model(marginkit, churn_model, customers, as_csv):
    table, model = customers(200, seed=1), load(churn_model)
    result = marginkit("evaluate", churn_model, as_csv(table.iloc[:, ::-1]), "--json").json
    y, y_pred, y_proba = table["churn"], model.predict(table), model.predict_proba(table)[:, 1]
    assert result["confusion"] == metrics.confusion_matrix(y, y_pred).tolist()
    assert result["scores"]["roc_auc"]["value"] == pytest.approx(metrics.roc_auc_score(y, y_proba))
    assert result["baseline"]["roc_auc"]["value"] > 0.8
    assert (result["positive"], result["threshold"], result["cautions"]) == (
        "yes",
        model.threshold_,
        [],
    )


def test_training_rows_cause_a_warning(marginkit, churn_model):
    outcome = marginkit("evaluate", churn_model, churn_model.with_name("train.csv"))
    assert "About 100% of these rows are duplicates of training rows" in outcome.out


def test_labels_that_are_missing_respelled_or_new(marginkit, churn_model, customers, as_csv):
    table = customers(100, seed=1).replace({"yes": "YES"})
    table.loc[:4, "churn"] = ["", "", "", "paused", "paused"]
    result = marginkit("evaluate", churn_model, as_csv(table), "--json").json
    assert (result["rows_tested"], result["rows_without_label"]) == (95, 3)
    assert result["classes"]["yes"] == (table["churn"] == "YES").sum()
    assert "exclude 2 rows labeled 'paused'" in result["cautions"][0]


def test_a_table_of_one_class_has_a_recall_but_no_auc(
    marginkit, churn_model, customers, as_csv, tmp_path
):
    table = as_csv(customers(seed=1).query("churn == 'yes'"))
    result = marginkit(
        "evaluate", churn_model, table, "--json", "--report", tmp_path / "r.html"
    ).json
    assert result["scores"]["roc_auc"]["value"] is None
    assert result["per_class"]["yes"]["recall"]["value"] > 0.6
    assert "all of one class" in (tmp_path / "r.html").read_text()


def test_a_table_without_the_models_labels_is_rejected(marginkit, churn_model, customers, as_csv):
    for table, message in [
        (customers().drop(columns="churn"), "no column named 'churn'"),
        (customers().assign(churn=""), "To label rows, use predict"),
        (customers().replace({"yes": "1", "no": "0"}), "the model's classes are 'no', 'yes'"),
    ]:
        assert message in marginkit("evaluate", churn_model, as_csv(table)).error


def test_a_model_from_python_needs_its_target_named(marginkit, customers, as_csv, tmp_path):
    table, path = customers(), tmp_path / "m"
    save(LogisticClassifier().fit(table[["fee"]], table["churn"]), path)
    assert "--target" in marginkit("evaluate", path, as_csv(table)).error
    result = marginkit("evaluate", path, as_csv(table), "--target", "churn", "--json").json
    expected = metrics.roc_auc_score(table["churn"], table["fee"])
    assert result["scores"]["roc_auc"]["value"] == pytest.approx(expected)
