import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss, roc_auc_score

from marginkit import AutoClassifier


def make_table(flip_rate):
    X, y = make_blobs([1000, 400], centers=[[0, 0], [6, 6]], random_state=0)
    is_flipped = np.random.default_rng(0).random(700) < flip_rate
    return X[:700], y[:700] ^ is_flipped, X[700:], y[700:]


def test_noisy_labels_are_corrected_without_changing_the_ranking():
    X, y, X_test, y_test = make_table(0.15)
    models = [AutoClassifier(noise=noise, n_jobs=1).fit(X, y) for noise in ("auto", "none")]
    corrected, uncorrected = (model.predict_proba(X_test)[:, 1] for model in models)
    assert [model.noise_rate_ for model in models] == pytest.approx([0.15, 0], abs=0.04)
    assert log_loss(y_test, corrected) < log_loss(y_test, uncorrected) / 2
    assert roc_auc_score(y_test, corrected) == pytest.approx(roc_auc_score(y_test, uncorrected))

    weighted = AutoClassifier(class_weight={0: 1, 1: 3}, n_jobs=1).fit(X, y)
    log_odds = weighted.decision_function(X_test) - models[0].decision_function(X_test)
    np.testing.assert_allclose(log_odds, np.log(3), atol=1e-6)


def test_clean_labels_are_left_alone():
    assert AutoClassifier(n_jobs=1).fit(*make_table(0)[:2]).noise_rate_ == 0
