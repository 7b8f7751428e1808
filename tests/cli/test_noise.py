import numpy as np
import pandas as pd
import pytest

from marginkit import load


@pytest.fixture
def table():
    """A separable class of 6% of the rows, with a tenth of all labels flipped."""
    rng = np.random.default_rng(0)
    is_rare = rng.random(900) < 0.06
    a, b = (rng.normal(size=(2, 900)) + 3.5 * is_rare).round(3)
    return pd.DataFrame({"a": a, "b": b, "y": is_rare ^ (rng.random(900) < 0.1), "true": is_rare})


def test_fit_and_evaluate_estimate_scores_on_true_labels(marginkit, as_csv, table, tmp_path):
    path, model_path, report = as_csv(table), tmp_path / "m.model", tmp_path / "report.html"
    options = "--target", "y", "--drop", "true", "--model", "logistic", "--folds", "3", "--json"
    fitted = marginkit("fit", path, *options, "-o", model_path, "--report", report).json
    evaluated = marginkit("evaluate", model_path, path, "--json").json
    for result in fitted, evaluated:
        estimated = result["estimated_on_true_labels"]
        assert result["scores"]["roc_auc"]["value"] < 0.75
        assert estimated["scores"]["roc_auc"]["value"] > 0.9
        assert estimated["noise"]["rate"] == pytest.approx(0.1, abs=0.025)
        assert "very well (ROC AUC estimated at" in result["verdict"]
    assert "true labels (estimated)" in report.read_text(encoding="utf-8")
    assert np.mean((load(model_path).predict(table[["a", "b"]]) == "True") == table["true"]) > 0.95
    uncorrected = marginkit("fit", path, *options, "--noise", "none").json
    assert uncorrected["estimated_on_true_labels"] is None


def test_required_recall_refers_to_true_labels(marginkit, as_csv, table, tmp_path):
    options = "--target", "y", "--drop", "true", "--model", "gabriel", "--folds", "0"
    marginkit("fit", as_csv(table), *options, "--min-recall", "0.7", "-o", tmp_path / "m.model")
    predicted = load(tmp_path / "m.model").predict(table[["a", "b"]]) == "True"
    assert predicted[table["true"]].mean() >= 0.7
    assert predicted.mean() < 0.15
