import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from marginkit.metrics.scores import Predictions, compute_scores, predict_majority_class


def make_noisy_predictions(n_rows, n_classes, seed, signal=1.0, digits=6):
    rng = np.random.default_rng(seed)
    y_true = rng.permutation(np.arange(n_rows) % (n_classes + 1) % n_classes)
    proba = np.exp(rng.normal(size=(n_rows, n_classes)) + signal * np.eye(n_classes)[y_true])
    proba = (proba / proba.sum(axis=1, keepdims=True)).round(digits)
    return Predictions(y_true, proba.argmax(axis=1), proba)


def get_interval_width(estimate):
    return estimate.high - estimate.low


@given(st.integers(10, 80), st.integers(2, 4), st.integers(0, 99), st.sampled_from([1, 6]))
def test_scores_match_scikit_learn(n_rows, n_classes, seed, digits):
    y_true, y_pred, proba = predictions = make_noisy_predictions(
        n_rows, n_classes, seed, digits=digits
    )
    scores = compute_scores(predictions, 1, np.arange(n_rows))
    ranked = [(y_true == c, proba[:, c]) for c in (range(n_classes) if n_classes > 2 else [1])]
    expected = {
        "roc_auc": np.mean([metrics.roc_auc_score(*pair) for pair in ranked]),
        "average_precision": np.mean([metrics.average_precision_score(*pair) for pair in ranked]),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
        "mcc": metrics.matthews_corrcoef(y_true, y_pred),
        "accuracy": metrics.accuracy_score(y_true, y_pred),
    }
    assert {name: scores.overall[name].value for name in expected} == pytest.approx(expected)
    by_class = metrics.precision_recall_fscore_support(
        y_true, y_pred, average=None, zero_division=np.nan
    )
    for name, values in zip(["precision", "recall", "f1"], by_class, strict=False):
        np.testing.assert_allclose([estimate.value for estimate in scores.by_class[name]], values)
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(y_true, y_pred))


def test_lift_is_the_top_decile_positive_rate_over_the_overall_rate():
    y_true, _, proba = predictions = make_noisy_predictions(200, 2, 0)
    top = np.argsort(-proba[:, 1])[:20]
    lift = compute_scores(predictions, 1, np.arange(200)).overall["lift"].value
    assert lift == pytest.approx(y_true[top].mean() / y_true.mean())


def test_majority_class_baseline_scores_at_chance():
    scores = compute_scores(
        predict_majority_class(np.repeat([0, 1], [80, 20]), 2), 1, np.arange(100)
    )
    assert [estimate.value for estimate in scores.overall.values()] == pytest.approx(
        [0.5, 0.2, 0.5, 0, 1, 0.8]
    )


def test_perfect_recall_on_three_rows_has_jeffreys_interval():
    y_true = np.repeat([0, 1], [10, 3])
    scores = compute_scores(Predictions(y_true, y_true, np.eye(2)[y_true]), 1, np.arange(13))
    recall = scores.by_class["recall"][1]
    assert (recall.value, recall.high) == (1, 1)
    assert recall.low == pytest.approx(stats.beta.ppf(0.025, 3.5, 0.5), abs=0.06)
    assert scores.overall["roc_auc"].low < 0.8


def test_duplicates_do_not_narrow_the_intervals():
    predictions = make_noisy_predictions(90, 2, 1)
    once = compute_scores(predictions, 1, np.arange(90))
    repeated = Predictions(*(np.repeat(part, 5, axis=0) for part in predictions))
    grouped = compute_scores(repeated, 1, np.arange(450) // 5)
    ungrouped = compute_scores(repeated, 1, np.arange(450))
    for name, estimate in once.overall.items():
        assert grouped.overall[name] == pytest.approx(estimate)
    assert get_interval_width(ungrouped.overall["roc_auc"]) < 0.6 * get_interval_width(
        once.overall["roc_auc"]
    )


def test_approximate_interval_of_a_large_table_matches_delong():
    y_true, _, proba = predictions = make_noisy_predictions(9000, 2, 2)
    positives, negatives = proba[y_true == 1, 1], proba[y_true == 0, 1]
    variance = sum(
        np.var(np.searchsorted(np.sort(b), a) / len(b)) / len(a)
        for a, b in [(positives, negatives), (negatives, positives)]
    )
    auc = compute_scores(predictions, 1, np.arange(9000)).overall["roc_auc"]
    assert get_interval_width(auc) == pytest.approx(2 * 1.96 * np.sqrt(variance), rel=0.12)
    assert (auc.low + auc.high) / 2 == pytest.approx(auc.value, abs=0.002)


def test_only_a_true_improvement_is_significant():
    group_ids = np.arange(150)
    for signal, expected in [(0, False), (1.5, True)]:
        for seed in range(10):
            predictions = make_noisy_predictions(150, 2, seed, signal)
            baseline = compute_scores(predict_majority_class(predictions.y_true, 2), 1, group_ids)
            assert (
                compute_scores(predictions, 1, group_ids).is_significantly_better(baseline)
                is expected
            )


def test_a_table_of_one_class_has_a_recall_but_no_auc():
    predictions = Predictions(np.zeros(4, int), np.array([0, 0, 0, 1]), np.full((4, 2), 0.5))
    scores = compute_scores(predictions, 1, np.arange(4))
    assert np.isnan(scores.overall["roc_auc"]).all()
    assert scores.by_class["recall"][0].value == 0.75


def test_the_interval_of_a_nearly_perfect_auc_covers_it():
    rng, y_true, covered = np.random.default_rng(0), np.arange(600) % 3 // 2, 0
    for _ in range(40):
        proba = stats.norm.cdf(rng.normal(size=600) + y_true * stats.norm.ppf(0.995) * 2**0.5 - 2)
        predictions = Predictions(y_true, (proba > 0.5) * 1, np.c_[1 - proba, proba])
        _, low, high = compute_scores(predictions, 1, np.arange(600)).overall["roc_auc"]
        covered += low <= 0.995 <= high
    assert covered >= 38


@given(st.integers(0, 99))
def test_ranking_metrics_are_computed_within_periods(seed):
    y_true, _, proba = predictions = make_noisy_predictions(90, 2, seed, digits=1)
    periods = np.arange(90) // 30
    periods[np.flatnonzero(y_true == 0)[:3]] = 3  # one without a positive row
    parts = [(y_true[periods == period], proba[periods == period, 1]) for period in range(3)]
    scores = compute_scores(predictions, 1, np.arange(90), periods=periods).overall
    for key, metric, weights in [
        ("roc_auc", metrics.roc_auc_score, [y.sum() * (1 - y).sum() for y, _ in parts]),
        ("average_precision", metrics.average_precision_score, [y.sum() for y, _ in parts]),
    ]:
        expected = np.average([metric(*part) for part in parts], weights=weights)
        assert scores[key].value == pytest.approx(expected)
        assert scores[key].low < expected < scores[key].high


def test_the_prior_does_not_grow_with_the_number_of_classes():
    y_true, proba = np.arange(300) % 50, np.random.default_rng(0).dirichlet(np.ones(50), 300)
    y_pred = np.where(np.arange(300) < 6, y_true, (y_true + 7) % 50)
    scores = compute_scores(Predictions(y_true, y_pred, proba), 1, np.arange(300))
    for name in ("accuracy", "balanced_accuracy"):
        assert 0.005 < scores.overall[name].low < 0.015 < 0.03 < scores.overall[name].high < 0.05
