import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import (
    balanced_accuracy_score,
    roc_auc_score,
    roc_curve,
)
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import LinearSVC

from marginkit import RebalancedSVC, RebalancedSVCCV, load, save
from marginkit.classifiers.svm import nonlinear
from marginkit.core.splits import FewerFoldsWarning

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

LOSSES = ["hinge", "squared_hinge", "squared"]
seeds, balances = st.integers(0, 999), st.sampled_from([-1, -0.9, 0, 0.5, 1])


def make_documents(n_rows=90, n_words=30, seed=0):
    """Return binary word features and labels. The 20% minority favors the first few words."""
    rng, y = np.random.default_rng(seed), (np.arange(n_rows) % 5 == 0).astype(int)
    probabilities = 0.15 + 0.6 * y[:, None] * (np.arange(n_words) < 6)
    return (rng.random((n_rows, n_words)) < probabilities).astype(float), y


def compute_expected_costs(y, balance, C):
    return np.where(y, (1 + balance) / y.sum(), (1 - balance) / (1 - y).sum()) * C / 2


def compute_losses(scores, y, loss):
    slack = 1 - (2 * y - 1) * scores
    return slack**2 if loss == "squared" else np.maximum(slack, 0) ** (1 + (loss != "hinge"))


def compute_objective(weights, rows, y, cost, loss):
    return weights @ weights + cost @ compute_losses(rows @ weights, y, loss)


def solve_reference(rows, y, cost, loss):
    """Solve by the normal equations, or by liblinear on mirrored rows."""
    if loss == "squared":
        matrix = np.eye(rows.shape[1]) + rows.T * cost @ rows
        return np.linalg.solve(matrix, rows.T @ (cost * (2 * y - 1)))
    rows, y, cost = rows[cost > 0], y[cost > 0], cost[cost > 0]
    reference = LinearSVC(
        C=0.5, loss=loss, fit_intercept=False, tol=1e-8, max_iter=10**6, random_state=0
    )
    return reference.fit(np.r_[rows, -rows], np.r_[y, 1 - y], np.r_[cost, cost] / 2).coef_[0]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
@given(seeds, balances, st.sampled_from([0.1, 100, 3000]), st.sampled_from([8, 30, 250]))
def test_objective_matches_liblinear(to_container, loss, seed, balance, C, n_words):
    X, y = make_documents(60, n_words, seed)
    X *= np.random.default_rng(seed).normal(size=X.shape) if seed % 2 else 1
    model = RebalancedSVC(balance, C, loss).fit(to_container(X), y)
    problem = np.c_[X, np.ones(len(X))], y, compute_expected_costs(y, balance, C), loss
    actual = compute_objective(np.r_[model.coef_[0], model.intercept_], *problem)
    assert actual == pytest.approx(compute_objective(solve_reference(*problem), *problem), rel=1e-4)


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(700, 260), (260, 700), (200, 5)])
def test_large_and_badly_scaled_systems_reach_the_minimum(to_container, shape):
    X, y = make_documents(*shape)
    X *= np.geomspace(1e-2, 1e4, shape[1])
    model = RebalancedSVC(loss="squared").fit(to_container(X), y)
    problem = np.c_[X, np.ones(len(X))], y, compute_expected_costs(y, 0, 100), "squared"
    actual = compute_objective(np.r_[model.coef_[0], model.intercept_], *problem)
    assert actual == pytest.approx(compute_objective(solve_reference(*problem), *problem), rel=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@given(seeds, balances)
def test_batched_descent_reaches_each_minimum(loss, seed, balance):
    X, y = make_documents(72, 40, seed)[0], np.arange(72) % 18
    X *= np.random.default_rng(seed).normal(size=X.shape) if seed % 2 else 1
    model = RebalancedSVC(balance, 30, loss).fit(sparse.csr_array(X), y)
    for class_index in (0, 15, 17):
        problem = (
            np.c_[X, np.ones(72)],
            1 * (y == class_index),
            compute_expected_costs(1 * (y == class_index), balance, 30),
            loss,
        )
        actual = compute_objective(
            np.r_[model.coef_[class_index], model.intercept_[class_index]], *problem
        )
        assert actual == pytest.approx(
            compute_objective(solve_reference(*problem), *problem), rel=1e-4
        )


def compute_kernel_objective(model, X, y, class_index=0):
    params = {"gamma": model.kernel_.gamma, "degree": 3, "coef0": 1, "filter_params": True}
    gram = pairwise_kernels(X, metric=model.kernel, **params) + 1
    duals = np.zeros(len(X))
    duals[model.support_] = model.dual_coef_[class_index]
    cost = compute_expected_costs(y, model.balance, model.C)
    return duals @ gram @ duals + cost @ compute_losses(gram @ duals, y, model.loss), gram, duals


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize(("balance", "C"), [(0, 100), (1, 100), (-0.5, 1e4)])
def test_kernel_svm_matches_linear_svm_on_explicit_features(kernel, loss, balance, C):
    X, y = make_documents(50)
    model = RebalancedSVC(balance, C, loss, kernel).fit(X, y)
    actual, gram, duals = compute_kernel_objective(model, X, y)
    values, vectors = np.linalg.eigh(gram)
    problem = vectors * np.sqrt(values.clip(0)), y, compute_expected_costs(y, balance, C), loss
    assert actual == pytest.approx(compute_objective(solve_reference(*problem), *problem), rel=1e-4)
    for rows in X, sparse.csr_array(X):
        assert np.allclose(model.decision_function(rows) + model.threshold_, gram @ duals)
    sparse_model = clone(model).fit(sparse.csr_array(X), y)
    assert compute_kernel_objective(sparse_model, X, y)[0] == pytest.approx(actual, rel=2e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_working_sets_match_the_full_gram_matrix(loss, monkeypatch):
    X, y = make_classification(600, 6, n_informative=4, n_classes=3, random_state=0)
    model = RebalancedSVC(C=1000, loss=loss, kernel="rbf")
    full_model = clone(model).fit(X, y)
    monkeypatch.setattr(nonlinear, "MAX_GRAM_ROWS", 200)
    monkeypatch.setattr(nonlinear, "WORKING_SET_SIZE", 128)
    model.fit(X, y)
    for class_index in range(3):
        actual, expected = (
            compute_kernel_objective(fitted, X, 1 * (y == class_index), class_index)[0]
            for fitted in (model, full_model)
        )
        assert actual == pytest.approx(expected, rel=2e-4)


def test_kernel_solver_falls_back_to_newtons_method():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 1)), np.arange(80) % 2
    model = RebalancedSVC(C=1e6, kernel="poly").fit(X, y)
    actual, gram, _ = compute_kernel_objective(model, X, y)
    values, vectors = np.linalg.eigh(gram)
    problem = (
        vectors[:, -4:] * np.sqrt(values[-4:]),
        y,
        compute_expected_costs(y, 0, 1e6),
        "squared_hinge",
    )
    assert model.n_iter_ > nonlinear._MAX_PASSES
    assert actual == pytest.approx(minimize(compute_objective, np.zeros(4), problem).fun, rel=1e-4)


def test_rbf_kernel_is_translation_invariant():
    X, y = make_documents()
    unshifted, shifted = (
        RebalancedSVC(kernel="rbf").fit(X + s, y).decision_function(X + s) for s in (0, 1e9)
    )
    assert np.allclose(unshifted, shifted, atol=1e-2)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("params", [{"balance": 1}, {"balance": 0.999}, {"sample_shares": (0, 1)}])
def test_one_class_threshold_is_near_optimal(params, kernel):
    (X, y), (X_new, y_new) = make_documents(300), make_documents(500, seed=1)
    model = RebalancedSVC(C=1, kernel=kernel, **params).fit(X, y)
    fpr, tpr, _ = roc_curve(y_new, model.decision_function(X_new))
    best_accuracy = (1 + tpr - fpr).max() / 2
    assert balanced_accuracy_score(y_new, model.predict(X_new)) > max(best_accuracy - 0.05, 0.7)
    assert np.array_equal(model.predict(X_new), model.decision_function(X_new) > 0)


def test_threshold_is_accurate_when_most_rows_share_no_word_with_the_minority():
    rng, y = np.random.default_rng(0), np.arange(4000) % 20 == 0
    X = sparse.random_array((4000, 3000), density=0.0003, random_state=rng).sign().tolil()
    X[np.flatnonzero(y), rng.integers(40, size=200)] = 1
    model = RebalancedSVC(1).fit(X[:2000], y[:2000])
    assert balanced_accuracy_score(y[2000:], model.predict(X[2000:])) > 0.85


def test_majority_only_training_predicts_accurately():
    rng, y = np.random.default_rng(0), (np.arange(400) % 5 == 0).astype(int)
    X = rng.normal(size=(400, 3)) + 3 * (1 - y[:, None])
    assert balanced_accuracy_score(y, RebalancedSVC(-1).fit(X, y).predict(X)) > 0.9


def test_balance_is_invariant_to_label_order():
    X, y = make_documents()
    first, second = (RebalancedSVC(0.8).fit(X, labels).coef_ for labels in (y, 1 - y))
    assert np.allclose(first, -second)


def test_sample_shares_undersample_and_preserve_class_costs():
    X, y = make_documents()
    sampled = RebalancedSVC(loss="squared", kernel="rbf", sample_shares=(0.25, 1), tol=1e-12).fit(
        X, y
    )
    assert np.bincount(y[sampled.support_]).tolist() == [18, 18]
    minority_only = RebalancedSVC(C=100, sample_shares={0: 0, 1: 1}).fit(X, y)
    assert np.allclose(minority_only.coef_, RebalancedSVC(1, C=50).fit(X, y).coef_)


@pytest.mark.parametrize(
    "model", [RebalancedSVC(1), RebalancedSVC(kernel="rbf"), RebalancedSVCCV()]
)
def test_sparse_rows_stay_sparse_and_can_be_saved(model, tmp_path, monkeypatch):
    X, y = make_documents(40, n_words=120)
    X = sparse.csr_array(X)
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    save(model.fit(X, y), tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict(X), model.predict(X))


def test_duplicate_sparse_entries_are_summed_without_modifying_the_input():
    X, y = make_documents()
    canonical = sparse.csr_array(X)
    duplicated = sparse.csr_array(
        (np.ones(2 * canonical.nnz), canonical.indices.repeat(2), 2 * canonical.indptr)
    )
    assert np.allclose(
        RebalancedSVC().fit(duplicated, y).coef_, RebalancedSVC().fit(2 * canonical, y).coef_
    )
    assert duplicated.nnz == 2 * canonical.nnz


@pytest.mark.parametrize("to_container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("loss", "kernel"), [("squared_hinge", "linear"), ("hinge", "rbf")])
def test_the_search_equals_separate_fits(to_container, loss, kernel):
    X, y = make_documents()
    X = to_container(X * np.random.default_rng(0).random(X.shape))
    cv, params = StratifiedKFold(3), {"kernel": kernel, "gamma": 0.3, "tol": 1e-9}
    search = RebalancedSVCCV([-1, 0, 0.5, 1], [10, 1000], loss, cv=cv, **params).fit(X, y)
    for (row, column), score in np.ndenumerate(search.cv_scores_):
        single = RebalancedSVC(search.balances_[row], search.Cs_[column], loss, **params)
        expected = cross_val_score(single, X, y, cv=cv, scoring="roc_auc").mean()
        assert score == pytest.approx(expected, abs=3e-3)
    best = RebalancedSVC(search.balance_, search.C_, loss, **params).fit(X, y)
    assert np.allclose(search.intercept_, best.intercept_)


def test_search_keeps_zero_balance_without_a_significant_gain():
    rng, y = np.random.default_rng(0), np.arange(200) % 4 == 0
    selected = [RebalancedSVCCV().fit(rng.normal(size=(200, 5)), y).balance_ for _ in range(6)]
    assert selected.count(0) >= 4
    # With a compact minority inside a diffuse majority, the one-class SVM ranks best.
    X = rng.normal(size=(200, 5)) * np.where(y, 0.3, 1)[:, None]
    assert RebalancedSVCCV([-1, 1], [1], kernel="rbf").fit(X, y).balance_ == 1


@pytest.mark.parametrize("minority_label", [0, 1])
def test_search_scores_average_precision_of_the_minority(minority_label):
    X, is_minority = make_documents()
    X *= np.random.default_rng(0).random(X.shape)
    y, cv = (is_minority == minority_label).astype(int), StratifiedKFold(3)
    search = RebalancedSVCCV([0], [10], cv=cv, scoring="average_precision", tol=1e-9).fit(X, y)
    single = RebalancedSVC(0, 10, tol=1e-9)
    expected = cross_val_score(single, X, is_minority, cv=cv, scoring="average_precision")
    assert search.best_score_ == pytest.approx(expected.mean())


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_random_labels_with_duplicates_or_groups_predict_the_class_prior(jitter):
    rng, groups = np.random.default_rng(0), np.arange(100).repeat(5)
    X = rng.normal(size=(100, 60))[groups] + jitter * rng.normal(size=(500, 60))
    y = (groups % 4 == 0).astype(int)
    model = RebalancedSVCCV().fit(X, y, groups=groups if jitter else None)
    assert roc_auc_score(y, model.held_out_proba_[:, 1]) < 0.65
    assert np.abs(model.predict_proba(rng.normal(size=(200, 60)))[:, 1] - 0.25).mean() < 0.1


def test_small_minority_reduces_the_fold_count():
    with pytest.warns(FewerFoldsWarning, match="3 folds instead of 5"):
        RebalancedSVCCV().fit(np.arange(13.0)[:, None], np.arange(13) >= 10)


def test_a_class_of_one_row_is_predicted_from_the_largest_probability():
    X, y = np.array([[0.0], [1], [2], [3], [10]]), [0, 0, 0, 0, 1]
    with pytest.warns(FewerFoldsWarning, match="Nothing was held out"):
        model = RebalancedSVCCV().fit(X, y)
    assert model.predict(X).tolist() == model.predict_proba(X).argmax(axis=1).tolist() == y
    assert np.isnan(model.held_out_proba_).all()
    assert RebalancedSVC(1).fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("model", [RebalancedSVC(), RebalancedSVC(1), RebalancedSVCCV(Cs=[10])])
def test_zero_weight_classes_constant_columns_and_n_jobs_have_no_effect(model, kernel):
    X, y = make_classification(90, 700, n_informative=5, n_classes=4, random_state=0)
    X[:, 0], keep_mask = 0, y != 1
    model = clone(model).set_params(kernel=kernel)
    weighted = clone(model).set_params(n_jobs=2).fit(X, y, sample_weight=keep_mask)
    subset = model.set_params(n_jobs=1).fit(X[keep_mask], y[keep_mask])
    assert weighted.classes_.tolist() == [0, 2, 3]
    assert np.allclose(weighted.decision_function(X), subset.decision_function(X))


def test_reaching_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="within `max_iter=1`"):
        RebalancedSVC(max_iter=1).fit(*make_documents())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RebalancedSVC(1.5), "balance`? must be"),
        (RebalancedSVC(C=0), "C`? must be"),
        (RebalancedSVC(loss="log"), "loss`? must be"),
        (RebalancedSVC(kernel="poly", degree=900), "overflows"),
        (RebalancedSVC(sample_shares=(2, 1)), "sample_shares.* must be"),
        (RebalancedSVC(sample_shares=0.5), "majority, minority"),
        (RebalancedSVC(1, sample_shares=(1, 0)), "no row with a positive cost"),
        (RebalancedSVCCV(Cs=10), "list of the values"),
        (RebalancedSVCCV(scoring="f1"), "scoring`? must be"),
    ],
)
def test_invalid_parameters_raise(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_documents())


def test_one_outlier_does_not_flatten_the_probabilities():
    y = np.arange(80) % 2
    X = np.random.default_rng(0).normal(size=(80, 3)) + 2 * y[:, None]
    X[0, 0] = 999_999
    probabilities = RebalancedSVCCV().fit(X, y).predict_proba(X[1:])
    assert probabilities[np.arange(79), y[1:]].mean() > 0.75


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_rare_class_of_a_wide_table_is_predicted(kernel, container):
    rng, y = np.random.default_rng(0), np.arange(1200) % 20 == 0
    X = 1.0 * (rng.random((1200, 1000)) < 0.05 + 0.1 * y[:, None] * (np.arange(1000) < 100))
    model = RebalancedSVC(kernel=kernel).fit(container(X[:600]), y[:600])
    assert balanced_accuracy_score(y[600:], model.predict(container(X[600:]))) > 0.7
