import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.datasets import make_classification, make_moons
from sklearn.metrics import log_loss, roc_auc_score

from marginkit import GabrielClassifier
from marginkit.classifiers.gabriel import ensemble, ridge
from marginkit.classifiers.gabriel.centers import select_center_rows
from marginkit.classifiers.gabriel.distances import compute_activations, compute_distances
from marginkit.classifiers.gabriel.ridge import TrainingTargets, fit_network
from marginkit.classifiers.gabriel.scaling import fit_scaler
from tests.reference import tables

seeds = st.integers(0, 2**32)


def make_logistic_table(n_rows, n_columns=6, seed=0):
    """Labels drawn from known probabilities, which depend on the first two columns only."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    true_proba = 1 / (1 + np.exp(1.5 - 2 * X[:, 0] + X[:, 1]))
    return X, (rng.random(n_rows) < true_proba).astype(int), true_proba


@given(X=tables(max_rows=70, distributions=("gaussian", "lattice")), power=st.sampled_from([1, 2]))
def test_distances_match_scipy(X, power):
    expected = cdist(X, X[::2], {1: "cityblock", 2: "sqeuclidean"}[power])
    np.testing.assert_allclose(compute_distances(X, X[::2], power), expected, atol=1e-10)


@given(X=tables(min_rows=20, max_rows=120, distributions=("gaussian", "lattice", "heavy tails")))
def test_transform_ranks_returns_standardized_ranks(X):
    ranks, scaler = rankdata(X, axis=0), fit_scaler(X)
    is_multivalued = np.array([len(np.unique(column)) > 2 for column in X.T])
    expected = (ranks - ranks.mean(axis=0))[:, is_multivalued] / ranks.std(axis=0)[is_multivalued]
    np.testing.assert_allclose(scaler.transform_ranks(X)[:, is_multivalued], expected, atol=1e-12)
    columns = zip(X.T + 0.3, scaler.knots, scaler.ranks_at_knots, strict=True)
    interpolated = [np.interp(*column) for column in columns]
    np.testing.assert_allclose(
        scaler.transform_ranks(X + 0.3), np.transpose(interpolated), atol=1e-12
    )


def test_binary_column_step_is_independent_of_frequency_and_scale():
    X = np.column_stack([np.arange(100) < 3, (np.arange(100) < 50) * 1e6 + 7, np.ones(100)])
    scaler = fit_scaler(X)
    for transformed in scaler.transform_values(X), scaler.transform_ranks(X):
        np.testing.assert_allclose(transformed[0] - transformed[-1], [1.2, 1.2, 0])


@given(seed=seeds, power=st.sampled_from([1, 2]), n_centers=st.integers(1, 40))
def test_activations_equal_exponentials_of_distances(seed, power, n_centers):
    X, centers = np.split(np.random.default_rng(seed).normal(size=(600 + n_centers, 3)), [600])
    expected = np.exp(-(np.abs(X[:, None] - centers) ** power).sum(axis=2))
    np.testing.assert_allclose(
        compute_activations(X, centers, power), np.c_[expected, np.ones(600)], 1e-11, 1e-40
    )


@pytest.mark.parametrize("power", [1, 2])
def test_estimated_leverages_give_about_the_exact_error(power, monkeypatch):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_t(4, size=(2400, 4)), rng.geometric(0.7, 2400).astype(float)
    values = np.eye(2)[(np.sin(2 * X[:, 0]) + rng.normal(size=2400) > 0) * 1] - 0.5
    targets = TrainingTargets(values, weights, np.arange(2400), None)

    def compute_errors():
        errors = []

        def record_errors(compute_error, n_samples, level):
            errors.extend(map(compute_error, (0, 1, -1, -2, -4)))
            return level

        monkeypatch.setattr(ridge, "_select_penalty_level", record_errors)
        fit_network(X, X[:300] + 0.1, targets, np.ones(4), power=power)
        return np.array(errors)

    estimated = compute_errors()
    monkeypatch.setattr(ridge, "_MAX_EXACT_SEARCH_ROWS", np.inf)
    exact = compute_errors()
    assert (estimated[1:] != exact[1:]).all()
    np.testing.assert_allclose(estimated - exact[0], exact - exact[0], rtol=0.2, atol=1e-4)


@given(seed=seeds, power=st.sampled_from([1, 2]), use_folds=st.booleans())
def test_held_out_scores_equal_refits(seed, power, use_folds):
    rng = np.random.default_rng(seed)
    point_ids = np.sort(rng.integers(0, 120, 150))
    X, weights = rng.normal(size=(120, 3))[point_ids], rng.integers(1, 4, 150).astype(float)
    targets, fold_ids = rng.normal(size=(150, 2)), point_ids % 4 if use_folds else None
    rows, centers = TrainingTargets(targets, weights, point_ids, fold_ids), X[::2]
    fitted = fit_network(X, centers, rows, np.ones(3), power=power, penalty_level=-1)

    is_held_out = fold_ids == fold_ids[0] if use_folds else point_ids == point_ids[0]
    remaining = rows._replace(fold_ids=None).take(np.flatnonzero(~is_held_out))
    refit = fit_network(
        X[~is_held_out], centers, remaining, np.ones(3), power=power, penalty_level=-1
    ).network
    expected = refit.compute_scores(
        compute_distances(X[is_held_out] * refit.scales, refit.centers, power)
    )
    prior_correction = (
        0
        if use_folds
        else weights[is_held_out] @ targets[is_held_out] / weights[~is_held_out].sum()
    )
    np.testing.assert_allclose(
        fitted.held_out_scores[is_held_out], expected + prior_correction, atol=1e-4
    )


@pytest.mark.parametrize("sample_rows", [4000, 400])
def test_log_loss_is_close_to_that_of_the_true_probabilities(monkeypatch, sample_rows):
    monkeypatch.setattr(ensemble, "MAX_SAMPLE_ROWS", sample_rows)
    X, y, true_proba = make_logistic_table(3000)
    model = GabrielClassifier().fit(X[:1200] * [1, 1e6, 1, 1, 1e-6, 1], y[:1200])
    proba = model.predict_proba(X[1200:] * [1, 1e6, 1, 1, 1e-6, 1])
    assert log_loss(y[1200:], proba) < log_loss(y[1200:], true_proba[1200:]) + 0.025
    assert np.argsort(-model.feature_importances_)[:2].tolist() == [0, 1]
    assert len(model.examples_.row_indices) == min(sample_rows, 1200)


def test_the_sample_of_a_large_table_keeps_a_rare_class_and_ignores_row_order(monkeypatch):
    monkeypatch.setattr(ensemble, "MAX_SAMPLE_ROWS", 200)
    X, y = make_classification(2000, 5, weights=[0.99], flip_y=0, random_state=0)
    permutation = np.random.default_rng(0).permutation(2000)
    first, second = (
        GabrielClassifier().fit(X, y),
        GabrielClassifier().fit(X[permutation], y[permutation]),
    )
    np.testing.assert_array_equal(first.predict_proba(X[:50]), second.predict_proba(X[:50]))
    assert y[first.examples_.row_indices].sum() >= 15


@pytest.mark.parametrize("duplication", ["none", "duplicates", "groups"])
@pytest.mark.parametrize("n_columns", [4, 150])
def test_random_labels_predict_the_class_priors(duplication, n_columns):
    rng, aucs, deviations = np.random.default_rng(0), [], []
    for _ in range(4):
        groups = np.arange(120).repeat(1 if duplication == "none" else 5)
        X, y = rng.normal(size=(120, n_columns))[groups], (rng.random(120) < 0.3)[groups]
        X += rng.normal(size=X.shape) * (0.01 if duplication == "groups" else 0)
        model = GabrielClassifier().fit(X, y, groups=groups if duplication == "groups" else None)
        aucs.append(roc_auc_score(y, model.held_out_proba_[:, 1]))
        test_proba = model.predict_proba(rng.normal(size=(200, n_columns)))[:, 1]
        deviations.append(np.abs(test_proba - y.mean()).mean())
    assert np.mean(aucs) < 0.6
    assert np.mean(deviations) < 0.06


def test_a_table_of_few_distinct_rows_gets_their_class_rates():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (2000, 2))
    y = rng.random(2000) < np.where(X[:, 0] == X[:, 1], 0.9, 0.2)
    proba = GabrielClassifier().fit(X, y).predict_proba([[0, 0], [0, 1], [1, 0], [1, 1]])
    np.testing.assert_allclose(proba[:, 1], [0.9, 0.2, 0.2, 0.9], atol=0.05)


def test_per_class_filter_excludes_a_mislabeled_row_from_the_centers():
    X, y = make_moons(200, noise=0.05, random_state=0)
    y[0] = 1 - y[0]
    assert 0 not in GabrielClassifier().fit(X, y).centers_
    assert 0 in GabrielClassifier({y[0]: 0}).fit(X, y).centers_


def test_contributions_equal_the_change_from_setting_the_reference_value():
    X, y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)
    X[:, 5] = X[:, 5] > 1
    model = GabrielClassifier().fit(X, np.array(list("cab"))[y])
    explanation = model.explain(X[:9], labels=list("abcabcabc"))

    def compute_log_odds(rows):
        label_proba = model.predict_proba(rows)[np.arange(9), np.arange(9) % 3]
        return np.log(label_proba / (1 - label_proba))

    for column, value in enumerate(model.ensemble_.scaler.reference_values):
        changed = X[:9].copy()
        changed[:, column] = value
        expected = compute_log_odds(X[:9]) - compute_log_odds(changed)
        np.testing.assert_allclose(explanation.contributions[:, column], expected, atol=1e-6)
    np.testing.assert_array_equal(model.explain(X).prediction, model.predict(X))


def test_rows_for_and_against_are_the_nearest_with_and_without_the_label():
    X, y = np.arange(12.0)[:, None], np.array(list("aaaaaaaaaabb"))
    explanation = GabrielClassifier().fit(X, y).explain([[4.2]], n_rows=3)
    assert explanation.rows_for.tolist() == [[4, 5, 3]]
    assert explanation.rows_against.tolist() == [[10, 11, -1]]
    with pytest.raises(ValueError, match="labels must give one of"):
        GabrielClassifier().fit(X, y).explain(X, labels=["z"] * 12)


@pytest.mark.parametrize(("n_classes", "n_levels"), [(2, 1), (3, 60), (9, 4)])
def test_float32_scores_match_float64_in_any_batch(n_classes, n_levels):
    rng = np.random.default_rng(0)
    X, y = make_classification(330, 7, n_informative=5, n_classes=n_classes, random_state=0)
    one_hot = np.eye(n_levels)[rng.integers(n_levels, size=330)]
    X = np.column_stack([X, np.exp(3 * X[:, 0]), one_hot])
    fitted = GabrielClassifier().fit(X[:200], y[:200]).ensemble_
    X[-3:, 0] = 1e300, -1e300, 1e-300
    scorer = fitted.make_scorer()
    np.testing.assert_allclose(scorer(X), fitted.compute_scores(X), atol=2e-4)
    batches = [scorer(batch) for batch in np.split(X, [1, 34, 99])]
    np.testing.assert_array_equal(np.vstack(batches), scorer(X))


def test_centers_share_no_row_and_mix_points_and_groups():
    rng = np.random.default_rng(0)
    group_ids = np.repeat(np.arange(40), [2, 8] * 20)
    X = rng.normal(size=(40, 3))[group_ids] + rng.normal(0, 0.01, (200, 3))
    rows = select_center_rows(X, rng.permutation(200), 500, np.arange(200), group_ids)
    assert len(np.unique(rows)) == rows.size > 150
    assert all(len(set(groups)) == 3 for groups in group_ids[rows].tolist())
    assert np.bincount(group_ids[rows].ravel())[::2].max() == 1  # the groups of 2 rows


@pytest.mark.parametrize(("frequency", "expected_centers"), [(0.3, 45), (3, 100)])
def test_centers_are_added_only_if_they_lower_the_error(monkeypatch, frequency, expected_centers):
    monkeypatch.setattr(ensemble, "_MAX_ROWS_FOR_CLASS_CENTERS", 0)
    monkeypatch.setattr(ensemble, "_SUBSET_SIZES", (30, 45))
    monkeypatch.setattr(ensemble, "_count_centers", lambda n_nodes: 100)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = np.sin(frequency * X).sum(axis=1) + rng.normal(0, 0.4, 600) > 0
    assert len(GabrielClassifier().fit(X, y).centers_) == expected_centers


def test_one_group_cannot_be_held_out():
    with pytest.raises(ValueError, match="into 1 group"):
        GabrielClassifier().fit([[0], [1], [2]], [0, 1, 0], groups=[7, 7, 7])


def test_sentinel_outliers_do_not_increase_the_log_loss():
    X, y, _ = make_logistic_table(1400)
    X_outliers = X[:400].copy()
    X_outliers[:2, :2] = 999_999
    clean_loss, outlier_loss = (
        log_loss(y[400:], GabrielClassifier().fit(rows, y[:400]).predict_proba(X[400:]))
        for rows in (X[:400], X_outliers)
    )
    assert outlier_loss < clean_loss + 0.02


def test_duplicated_measurements_do_not_leak_into_held_out_scores():
    rng, rows = np.random.default_rng(0), np.arange(40).repeat(10)
    X, y = rng.normal(size=(40, 5))[rows], rows % 2
    model = GabrielClassifier().fit(X, y)
    assert roc_auc_score(y, model.held_out_proba_[:, 1]) < 0.7
    assert np.abs(model.predict_proba(X) - 0.5).mean() < 0.15


def test_frequency_table_with_many_levels_predicts_the_class_rates():
    doses, rates = np.arange(20.0)[:, None], np.tile([0.1, 0.9], 10)
    counts = 1000 * np.r_[1 - rates, rates]
    model = GabrielClassifier().fit(np.r_[doses, doses], np.repeat([0, 1], 20), counts)
    np.testing.assert_allclose(model.predict_proba(doses)[:, 1], rates, atol=0.1)


def test_frequency_table_explanation_lists_each_row_once():
    model = GabrielClassifier().fit(np.repeat([[0], [1], [2]], 30, axis=0), [0] * 30 + [1] * 60)
    explanation = model.explain([[0]])
    assert explanation.rows_for.tolist() == [[0, -1, -1]]
    assert explanation.rows_against.tolist() == [[30, 60, -1]]
