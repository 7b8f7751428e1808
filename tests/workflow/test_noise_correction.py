from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from marginkit import ThresholdClassifier, load_dataset, train_model
from marginkit.core.splits import Fold
from marginkit.workflow.review.answers import ReviewedLabels
from marginkit.workflow.review.training import predict_test_folds

pytestmark = pytest.mark.filterwarnings("ignore::marginkit.DiagnosticWarning")


def simulate_table(row_count, seed=0):
    """Return a table with 10% of its labels flipped, and the true labels."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    is_positive = 4 * table["a"] - 1 > rng.logistic(size=row_count)
    table["y"] = np.where(is_positive ^ (rng.random(row_count) < 0.1), "yes", "no")
    return table, is_positive.map({True: "yes", False: "no"})


def apply_answers(dataset, answers):
    review = ReviewedLabels(dataset.y, answers, pd.Series(1.0, answers.index), 0)
    return replace(dataset, y=review.corrected, review=review)


@pytest.fixture(scope="module")
def reviewed():
    table, true_labels = simulate_table(800)
    suspicion = table["a"] * np.where(table["y"] == "yes", -1, 1)
    return apply_answers(load_dataset(table, "y"), true_labels[suspicion.nlargest(60).index])


@pytest.fixture(scope="module")
def result(reviewed):
    return train_model(reviewed, "logistic", folds=2, audit=False)


def test_answers_inform_the_correction(reviewed, result):
    assert result.model.noise_rate_ == pytest.approx(0.1, abs=0.03)
    without_evidence = train_model(replace(reviewed, review=None), "logistic", folds=0, audit=False)
    table, true_labels = simulate_table(5000, seed=1)
    loss, baseline_loss = (
        log_loss(true_labels, trained.model.predict_proba(table[["a", "b"]]))
        for trained in (result, without_evidence)
    )
    assert loss < baseline_loss


def test_a_fold_uses_only_the_answers_of_its_training_rows(reviewed, result):
    folds, answers = [Fold(np.arange(400), np.arange(400, 800))], reviewed.review.labels
    dataset = replace(reviewed, y=reviewed.review.given)
    expected, with_test_answers, without_evidence = (
        predict_test_folds(result.model, variant, folds, "").probabilities
        for variant in (
            apply_answers(dataset, answers[answers.index < 400]),
            reviewed,
            replace(reviewed, review=None),
        )
    )
    np.testing.assert_array_equal(with_test_answers, expected)
    assert not np.allclose(without_evidence, expected)


@pytest.mark.parametrize(("lower_bound", "is_estimate"), [(0, False), (1e-4, False), (0.05, True)])
def test_the_headline_has_the_estimate_only_for_clear_noise(result, lower_bound, is_estimate):
    scores = result.assessment.true_labels
    scores = scores._replace(noise=replace(scores.noise, interval=(lower_bound, 0.2)))
    headline = replace(result.assessment, true_labels=scores).build_verdict()[0]
    measured = result.assessment.scores["model"].overall["roc_auc"].value
    assert ("ROC AUC estimated" in headline) == is_estimate
    assert (f"(ROC AUC {measured:.3f}" in headline) != is_estimate


def test_only_the_verdict_states_the_noise_rate(result):
    summary = result.to_dict()
    assert "of the labels are wrong" in summary["verdict"]
    assert summary["operating_point"] == result.operating_point
    assert result.operating_point.endswith("after a correction for label noise")


def test_original_labels_need_one_entry_per_row():
    table, y = simulate_table(50)
    with pytest.raises(ValueError, match="`original_labels` has 1 entries, but y has 50"):
        ThresholdClassifier(LogisticRegression()).fit(table[["a"]], y, original_labels=["no"])
