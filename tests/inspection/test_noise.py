import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_blobs

from marginkit import audit_labels
from marginkit.inspection.label_errors import estimate_label_errors
from marginkit.inspection.noise import estimate_noise
from marginkit.inspection.reviewed import Review


def make_noisy_table(transition_matrix, n_rows=900, distance=5.0, seed=0):
    n_classes, rng = len(transition_matrix), np.random.default_rng(seed)
    y_true = np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_rows, n_classes)) + distance / 2**0.5 * np.eye(n_classes)[y_true]
    return X, rng.multinomial(1, np.array(transition_matrix)[y_true]).argmax(axis=1), y_true


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 0], [0, 1]],
        [[0.93, 0.07], [0.07, 0.93]],
        [[1, 0], [0.22, 0.78]],
        [[0.8, 0.2, 0], [0, 0.8, 0.2], [0.2, 0, 0.8]],
    ],
)
def test_rate_and_transition_matrix_are_recovered(matrix):
    X, y, y_true = make_noisy_table(matrix)
    estimate, true_rate = estimate_noise(X, y), np.mean(y != y_true)
    assert estimate.rate == pytest.approx(true_rate, abs=0.015)
    assert estimate.interval[0] <= true_rate <= estimate.interval[1]
    assert estimate.is_conclusive
    np.testing.assert_allclose(estimate.transition_matrix, matrix, atol=0.05)
    np.testing.assert_allclose(estimate.class_priors, 1 / len(matrix), atol=0.02)


def test_summary_names_the_confused_classes():
    X, y, _ = make_noisy_table([[1, 0], [0.3, 0.7]])
    estimate = estimate_noise(X, np.array(["no", "yes"])[y], noise="missed")
    assert estimate.transition_matrix.loc["no", "yes"] < 1e-4
    assert "of true 'yes' rows are labeled 'no'." in str(estimate)
    assert estimate_noise(X, y, noise="none").interval == (0, 0)


def test_overlap_gives_a_wide_interval_and_reviewed_suspects_narrow_it_without_bias():
    X, y, y_true = make_noisy_table([[0.85, 0.15], [0.15, 0.85]], distance=1.5)
    before = estimate_noise(X, y)
    assert before.interval[0] < 0.15 < before.interval[1]
    assert "cannot tell label noise from class overlap" in str(before)
    suspects = audit_labels(X, y).suspicion.nlargest(200).index
    after = estimate_noise(X, y, reviewed=pd.Series(y_true)[suspects])
    assert after.rate == pytest.approx(np.mean(y != y_true), abs=0.04)
    assert np.ptp(after.interval) < np.ptp(before.interval) / 2


def test_random_sample_corrects_noise_that_the_model_does_not_assume():
    rng = np.random.default_rng(0)
    scores = 3 * rng.normal(size=3000)
    y_true, y = (scores > 0).astype(int), (rng.random(3000) < expit(scores)).astype(int)
    proba, true_rate = np.c_[expit(-scores), expit(scores)], np.mean(y != y_true)
    assert estimate_label_errors(proba, y).interval[1] < true_rate / 2
    is_sampled = np.arange(3000) < 150
    review = Review(np.where(is_sampled, y_true, -1), np.where(is_sampled, 0.05, np.nan))
    errors = estimate_label_errors(proba, y, review=review)
    assert errors.interval[0] < true_rate < errors.interval[1]
    assert errors.error_probability.mean() == pytest.approx(true_rate, abs=0.04)
    np.testing.assert_allclose(errors.label_proba.sum(axis=1), 1)


def test_every_form_of_reviewed_gives_the_same_audit():
    X, y = make_blobs(60, centers=[[0, 0], [3, 3]], random_state=0)
    y = pd.Series(y, index=np.arange(100, 160))
    answers = {107: 1 - y[107], 103: y[103]}
    aligned = pd.Series(answers).reindex(y.index)
    forms = answers, aligned, aligned.to_numpy(), pd.DataFrame({"label": answers})
    first, *others = (audit_labels(X, y, reviewed=form) for form in forms)
    assert first.error_probability[[107, 103]].tolist() == [1, 0]
    assert first.suggested[[107, 103]].tolist() == list(answers.values())
    assert all(first.equals(other) for other in others)
    assert estimate_noise(X, y, reviewed=y).interval == (0, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"noise": "pair"}, "noise must be one of"),
        ({"reviewed": [0, 1]}, "has 2 entries, but y has 40"),
        ({"reviewed": {3: 7}}, "the label 7 for row 3"),
        ({"reviewed": {99: 0}}, "names the row 99"),
        ({"reviewed": pd.DataFrame({"answer": [0]})}, "needs a column 'label'"),
        ({"reviewed": pd.DataFrame({"label": [0], "inclusion_probability": 2})}, "at most 1"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimate_noise(*make_blobs(40, centers=2, random_state=0), **arguments)


@pytest.mark.parametrize("function", [audit_labels, estimate_noise])
def test_same_index_in_another_order_is_rejected(function):
    X, y = make_blobs(40, centers=2, random_state=0)
    with pytest.raises(ValueError, match="same index in a different order"):
        function(pd.DataFrame(X).sort_values(0), pd.Series(y))
