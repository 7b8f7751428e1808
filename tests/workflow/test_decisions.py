"""Operating points and prediction sets that are chosen without refitting."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from marginkit import (
    LogisticClassifier,
    TableEncoder,
    ThresholdClassifier,
    evaluate_model,
    load,
    predict_table,
    save,
)
from marginkit.classifiers.held_out_summary import summarize_held_out
from marginkit.metrics.thresholds import find_f1_threshold, find_recall_threshold
from marginkit.workflow import predict
from tests.fixtures.write_fixtures import FIXTURES, make_orders

pytestmark = pytest.mark.filterwarnings("ignore::marginkit.DiagnosticWarning")


def make_table(n_rows, seed=0, n_classes=2):
    rng = np.random.default_rng(seed)
    y = rng.choice(n_classes, n_rows, p=[[0.9, 0.1], [0.7, 0.1, 0.2]][n_classes - 2])
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)) + 1.5 * np.eye(3)[y], columns=["a", "b", "c"])
    return X, np.array(["no", "yes", "other"])[y]


def fit_model(n_classes=2, **parameters):
    pipeline = make_pipeline(TableEncoder(), LogisticClassifier())
    return ThresholdClassifier(pipeline, **parameters).fit(*make_table(2000, 0, n_classes))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save(fit_model(), path := tmp_path_factory.mktemp("decisions") / "m.model")
    return load(path)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "goal",
    [
        {"optimize": "f1"},
        {"optimize": "accuracy"},
        {"optimize": "balanced_accuracy"},
        {"min_recall": 0.9, "confidence": 0.8},
        {"min_precision": 0.5},
        {"costs": {"yes": 4}},
        {"positive": "no", "min_recall": 0.95},
    ],
)
def test_a_new_goal_gives_the_threshold_and_labels_of_a_refit(goal, n_classes):
    X = make_table(300, 1, n_classes)[0]
    predictions = predict_table(fit_model(n_classes, min_recall=0.5), X, **goal)
    refitted = fit_model(n_classes, **goal)
    assert predictions.attrs["threshold"] == refitted.threshold_
    assert predictions["prediction"].tolist() == refitted.predict(X).tolist()


def test_a_new_goal_keeps_the_noise_correction():
    X, y = make_table(3000)
    X["b"] += 3 * (y == "yes")
    y[(np.random.default_rng(1).random(len(y)) < 0.3) & (y == "yes")] = "no"
    model = ThresholdClassifier(LogisticClassifier(), noise="missed").fit(X, y)
    refitted = clone(model).set_params(min_recall=0.9).fit(X, y)
    assert model.noise_rate_ > 0
    assert predict_table(model, X, min_recall=0.9).attrs["threshold"] == refitted.threshold_


@pytest.mark.parametrize("scale", [1e-3, 1, 5])
def test_the_histogram_gives_nearly_the_thresholds_of_the_rows(scale):
    rng = np.random.default_rng(0)
    y, ones = (rng.random(1000) < 0.2).astype(int), np.ones(1000)
    proba = 1 / (1 + np.exp(-scale * (rng.normal(size=1000) + y)))
    summary = summarize_held_out(np.c_[1 - proba, proba], y, ones, np.bincount(y), np.arange(1000))
    centers, is_positive, weights = summary.get_sample(1)
    edges = summary.get_sample(1, offset=0)[0]
    pairs = [
        (find_f1_threshold(proba, y == 1), find_f1_threshold(centers, is_positive, weights)),
        (
            find_recall_threshold(proba, y == 1, 0.8, 0.9, y.sum()).threshold,
            find_recall_threshold(edges, is_positive, 0.8, 0.9, y.sum(), weights).threshold,
        ),
        (
            np.sort(proba[y == 1])[int(0.1 * (y.sum() + 1)) - 1],
            summary.compute_conformal_thresholds(0.9)[1],
        ),
    ]
    for expected, actual in pairs:
        assert ((proba >= expected) != (proba >= actual)).mean() < 0.01
    assert all(actual <= expected for expected, actual in pairs[1:])
    assert summary.compute_conformal_thresholds(0.999).tolist() == [0, 0]  # too few rows


@pytest.mark.parametrize("top", [1, 33, 500])
def test_top_is_exact_across_batches_and_ties(model, top, monkeypatch):
    monkeypatch.setattr(predict, "BATCH_SIZE", 17)
    X = pd.concat([make_table(20, 1)[0]] * 5, ignore_index=True)
    predictions = predict_table(model, X, top=top)
    expected = np.argsort(-predictions["probability_yes"].to_numpy(), kind="stable")[:top]
    assert np.flatnonzero(predictions["prediction"] == "yes").tolist() == sorted(expected)
    assert predictions.attrs["threshold"] == predictions["probability_yes"][expected[-1]]
    assert ("tie" in predictions.attrs["operating_point"]) == (top < 100)


def test_expected_cost_is_near_the_measured_cost(model):
    X, y = make_table(5000, 1)
    predictions = predict_table(model, X, costs={"yes": 4})
    result = evaluate_model(model, X.assign(y=y), target="y", audit=False, costs={"yes": 4})
    is_predicted, is_positive = predictions["prediction"] == "yes", y == "yes"
    expected = {
        "model": 4 * (is_positive & ~is_predicted).sum() + (is_predicted & ~is_positive).sum(),
        "all_positive": (~is_positive).sum(),
        "none_positive": 4 * is_positive.sum(),
    }
    assert result.to_dict()["cost"] == expected
    assert predictions.attrs["expected_cost"] == pytest.approx(expected, rel=0.15)
    assert model.costs is None


def test_prediction_sets_cover_each_class():
    model, (X, y) = fit_model(3), make_table(4000, 1, 3)
    sets = predict_table(model, X, coverage=0.9)["prediction_set"]
    coverage = pd.Series([label in labels for label, labels in zip(y, sets, strict=True)])
    assert coverage.groupby(y).mean().between(0.86, 0.95).all()
    assert sets.map(len).min() == 1
    assert sets.map(len).mean() < 1.5


def test_a_format_1_model_supports_what_needs_no_histogram():
    model, table = load(FIXTURES / "format_1" / "gabriel.model"), make_orders(45, seed=1)
    assert (predict_table(model, table, top=4)["prediction"] == model.positive_).sum() == 4
    assert predict_table(model, table, threshold=0.25).attrs["threshold"] == 0.25
    assert "expected_cost" in predict_table(model, table, costs={model.positive_: 3}).attrs
    for options in {"min_recall": 0.77}, {"coverage": 0.9}:
        with pytest.raises(ValueError, match=f"`{next(iter(options))}` needs .* Retrain it"):
            predict_table(model, table, **options)


def test_a_pipeline_that_ends_in_a_threshold_keeps_it():
    X, y = make_table(300)
    model = make_pipeline(TableEncoder(), ThresholdClassifier(LogisticClassifier())).fit(X, y)
    predictions = predict_table(model, X, coverage=0.9)
    assert predictions["prediction"].tolist() == model.predict(X).tolist()
    assert predictions.attrs["threshold"] == model[-1].threshold_ < 0.5


def test_a_plain_classifier_needs_a_positive_class():
    X, y = make_table(200)
    model = LogisticClassifier().fit(X, y)
    with pytest.raises(ValueError, match="Name it with `positive`"):
        predict_table(model, X, top=5)
    assert (predict_table(model, X, top=5, positive="yes")["prediction"] == "yes").sum() == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "`top` must be an integer of at least 1"),
        ({"threshold": 50}, "`threshold` must be a number"),
        ({"coverage": 1}, "`coverage` must be below 1"),
        ({"top": 3, "min_recall": 0.9}, "only one of `top`, `min_recall`"),
        ({"confidence": 0.8}, "`confidence` needs"),
        ({"positive": "maybe"}, "`positive` names 'maybe'"),
    ],
)
def test_invalid_options_are_rejected(model, options, message):
    with pytest.raises(ValueError, match=message):
        predict_table(model, make_table(5)[0], **options)
