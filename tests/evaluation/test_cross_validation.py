import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from marginkit import ThresholdClassifier
from marginkit.core.splits import Fold, TooFewRowsError, build_split_groups, make_stratified_folds
from marginkit.evaluation.cross_validation import (
    count_required_folds,
    get_test_indices,
    make_time_series_folds,
    predict_out_of_fold,
)
from marginkit.metrics.scores import compute_scores, predict_majority_class

MEMORIZING_MODEL = ThresholdClassifier(KNeighborsClassifier(3))


@pytest.mark.parametrize("duplication", ["none", "repeated", "jittered"])
def test_random_labels_score_at_chance(duplication):
    rng = np.random.default_rng(0)
    subjects = np.arange(300).repeat(1 if duplication == "none" else 5)
    X, y = rng.normal(size=(300, 4))[subjects], (rng.random(300) < 0.3).astype(int)[subjects]
    groups = subjects if duplication == "jittered" else None
    X += (duplication == "jittered") * rng.normal(0, 1e-3, X.shape)
    group_ids = build_split_groups(X, groups)
    folds = make_stratified_folds(group_ids, y, 5)
    predictions, rows = (
        predict_out_of_fold(MEMORIZING_MODEL, X, y, groups, folds),
        get_test_indices(folds),
    )
    scores = compute_scores(predictions, 1, group_ids[rows])
    baseline = compute_scores(predict_majority_class(predictions.y_true, 2), 1, group_ids[rows])

    assert sorted(rows) == list(range(len(y)))
    assert scores.overall["roc_auc"].value == pytest.approx(0.5, abs=0.08)
    assert not scores.is_significantly_better(baseline)
    assert np.abs(predictions.probabilities[:, 1] - y.mean()).mean() < 0.06


def test_held_out_labels_do_not_affect_predictions():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)), np.arange(200) % 2
    X[:, 0] += y
    folds = [Fold(np.arange(150), np.arange(150, 200))]
    model = ThresholdClassifier(KNeighborsClassifier(), optimize="f1")
    first = predict_out_of_fold(model, X, y, None, folds)
    second = predict_out_of_fold(model, X, np.r_[y[:150], 1 - y[150:]], None, folds)
    np.testing.assert_array_equal(first.probabilities, second.probabilities)
    np.testing.assert_array_equal(first.y_pred, second.y_pred)


def test_time_series_folds_train_on_the_past_only():
    rng = np.random.default_rng(0)
    times, y, group_ids = rng.integers(30, size=400), rng.integers(2, size=400), np.arange(400) // 2
    folds = make_time_series_folds(times, y, group_ids, 5)
    assert len(folds) == 5
    for train, test in folds:
        assert times[train].max() < times[test].min()
        assert not set(group_ids[train]) & set(group_ids[test])
    with pytest.raises(TooFewRowsError, match="forward in time"):
        make_time_series_folds(np.zeros(400), y, group_ids, 5)


def test_a_class_that_appears_late_gets_no_probability_until_then():
    X, y = np.arange(60.0)[:, None] % 7, np.r_[np.arange(50) % 2, [2] * 10]
    folds = make_time_series_folds(np.arange(60), y, np.arange(60), 1)
    model = ThresholdClassifier(KNeighborsClassifier(), positive=2, min_recall=0.9)
    predictions = predict_out_of_fold(model, X, y, None, folds)
    assert not predictions.probabilities[:, 2].any()
    assert set(predictions.y_true) == {0, 1, 2}


def test_a_rare_class_needs_every_fold_of_a_large_table():
    y = np.arange(50_000) % 100 == 0
    folds = [Fold(y[:0], rows) for rows in np.split(np.arange(50_000), 5)]
    assert count_required_folds(folds, y) == 5
    assert count_required_folds(folds, np.arange(50_000) % 2) == 1
