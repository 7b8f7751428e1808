import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicHermiteSpline, CubicSpline, PchipInterpolator
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.datasets import make_blobs, make_circles, make_classification, make_moons
from sklearn.metrics import roc_auc_score

from marginkit import MovingPointsClassifier, SplineMovingPointsClassifier, load, save
from marginkit.classifiers.moving_points import plane, spline, training

pytestmark = pytest.mark.filterwarnings("error")

parametrize_estimators = pytest.mark.parametrize(
    "estimator_class", [MovingPointsClassifier, SplineMovingPointsClassifier]
)
seeds = st.integers(0, 999)
SCHEDULE = training.Schedule(
    learning_rate=0.5,
    decay=0.5,
    patience=2,
    max_epochs=50,
    batch_size=512,
    margin=0.0,
    max_step=0.5,
    tension=0.0,
    batches_per_epoch=4,
)


def make_table(n_rows=200, n_columns=5, n_classes=2):
    return make_classification(
        n_rows, n_columns, n_informative=5, n_redundant=0, n_classes=n_classes, random_state=0
    )


def make_rotated_moons(n_rows, seed, angle=0.0):
    X, y = make_moons(n_rows, noise=0.2, random_state=seed)
    return X @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], y


@given(seeds, st.integers(2, 9), st.booleans())
def test_splines_match_scipy_and_are_constant_beyond_their_ends(seed, n_points, pchip):
    rng = np.random.default_rng(seed)
    positions, values = np.cumsum(rng.random(n_points) + 0.05), rng.normal(size=n_points)
    knots, x, actual = (
        np.array([positions, values, 0 * positions]),
        np.linspace(-1, 10, 99),
        np.zeros(99),
    )
    spline.set_slopes(knots, pchip)
    spline.add_spline(knots, x, 1.0, actual)
    slopes = np.pad(PchipInterpolator(positions, values)(positions, 1)[1:-1], 1)
    clamped = CubicSpline(positions, values, bc_type="clamped")
    expected = CubicHermiteSpline(positions, values, slopes) if pchip else clamped
    assert np.allclose(actual, expected(x.clip(positions[0], positions[-1])))


@given(seeds, st.integers(2, 8))
def test_normal_matches_svd_and_respacing_preserves_the_plane(seed, n_dims):
    points = np.random.default_rng(seed).normal(size=(n_dims, n_dims)) + 5 * np.eye(n_dims)
    normal = np.linalg.svd(points - points.mean(axis=0))[2][-1]
    actual = np.vstack([points, normal + 0.3 * (points[1] - points[0])])
    assert plane.update_normal(actual)
    assert np.allclose(actual[-1], normal)
    plane.respace_points(actual, plane.make_initial_plane(n_dims).copy(), seed)
    assert np.allclose(actual[:-1] @ normal, points[0] @ normal)
    assert np.allclose(pdist(actual[:-1]), 2 * np.sqrt(np.log(n_dims)))


def test_collapsed_points_span_no_plane():
    assert not plane.update_normal(np.array([[1.0, 1], [1, 1], [1, 0]]))


@pytest.mark.parametrize(
    ("rows", "y_weights", "expected"),
    [
        ([[0.4, 1]], [-1], [0.1, 1]),  # rate * displacement / (weight + 1), along the normal
        ([[0.4, 1], [3, 5]], [-1, 1], [0.06, 1.08]),  # toward the other class's correct row
        ([[40, 1]], [-1], [0.5, 1]),  # clipped
        ([[-0.4, 1]], [-1], [0, 1]),  # a correct row has no effect
    ],
)
def test_misclassified_row_moves_the_nearest_control_point(rows, y_weights, expected):
    actual = np.array([[0.0, 1], [0, -1], [1, 0]])
    plane.move_points(actual, np.array(rows, float), np.array(y_weights, float), 0.5, 0.0, SCHEDULE)
    assert np.allclose(actual[:2], [expected, [0, -1]])


@pytest.mark.parametrize(("scaling", "attenuation"), [(0, 0), (1, np.sqrt(0.5)), (2, np.log(1.5))])
@pytest.mark.parametrize(("point", "damping"), [(1, 1), (2, spline.END_DAMPING)])
def test_knot_without_correct_rows_moves_along_the_normal(scaling, attenuation, point, damping):
    knots = np.array([[0.0, 1, 2], [0, 0, 0], [0, 0, 0]])
    sums = spline.accumulate_forces(
        knots, np.array([point + 0.3]), np.array([0.4]), -np.ones(1), scaling, 0.0
    )
    spline.move_knots(knots, sums, 1.0, 0.5, 0.0)
    assert np.allclose(knots[:2], [[0, 1, 2], np.eye(3)[point] * damping * 0.4 / (2 + attenuation)])


def test_the_rate_decays_after_the_patience_and_training_then_stops():
    (state,), (errors,) = training.initialize_states(1, SCHEDULE)
    rates, y_weights = [], np.array([1.0, -1, 1])
    while not state[training.STOPPED]:
        is_best = training.record_epoch(
            np.array([9.0, -9, -1]), y_weights, SCHEDULE, state, errors, len(rates)
        )
        assert is_best == (not rates)
        rates.append(state[training.LEARNING_RATE])
    assert rates == [0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.0625]


@pytest.mark.parametrize("angle", [0, 0.8, 1.6, 2.4, 4])
def test_splines_learn_moons_in_any_orientation(angle):
    model = SplineMovingPointsClassifier().fit(*make_rotated_moons(320, 0, angle))
    assert model.score(*make_rotated_moons(3000, 1, angle)) > 0.955
    assert model.error_curve_[-1] < model.error_curve_[0] / 2


@pytest.mark.parametrize("spline_type", spline.SPLINES)
@pytest.mark.parametrize("scaling", spline.STEP_SCALINGS)
@pytest.mark.parametrize("margin", [0, "auto"])
def test_every_spline_option_learns_moons(spline_type, scaling, margin):
    model = SplineMovingPointsClassifier(spline=spline_type, step_scaling=scaling, margin=margin)
    assert model.fit(*make_rotated_moons(320, 0)).score(*make_rotated_moons(3000, 1)) > 0.945


def test_spline_ensemble_learns_closed_and_multidimensional_boundaries():
    X, y = make_circles(1500, noise=0.1, factor=0.5, random_state=0)
    assert SplineMovingPointsClassifier().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.93
    X = np.random.default_rng(0).normal(size=(3000, 8))
    y = X[:, 5] > np.sin(2 * X[:, 1]) + X[:, 3] ** 2 - 1
    assert SplineMovingPointsClassifier().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.92


def test_planes_learn_from_a_random_start():
    X = np.random.default_rng(0).normal(size=(1000, 6))
    y = X @ np.arange(6) > 2
    model = MovingPointsClassifier(init="random").fit(X[:500], y[:500])
    assert model.error_curve_[0] > 0.2
    assert model.score(X[500:], y[500:]) > 0.95


@pytest.mark.parametrize("n_planes", [1, 3, 5])
def test_prediction_is_the_majority_vote_of_the_planes(n_planes):
    X, y = make_table()
    model = MovingPointsClassifier(n_planes).fit(X, y)
    assert model.control_points_.shape == (n_planes, 5, 5)
    assert np.array_equal(model.predict(X), (model.boundary_votes(X) > 0).mean(axis=1) > 0.5)
    mean = model.set_params(voting="mean").fit(X, y).decision_function(X)
    assert np.allclose(mean, model.boundary_votes(X).mean(axis=1))


@parametrize_estimators
@pytest.mark.parametrize("shape", [(200, 5, 2), (150, 5, 3), (60, 90, 2)])
def test_control_points_lie_on_their_boundaries(estimator_class, shape):
    X, y = make_table(*shape)
    model = estimator_class().fit(X * np.arange(1, shape[1] + 1) + 50, y)
    for index, points in enumerate(model.control_points_):
        assert np.allclose(model.boundary_votes(points)[:, index], 0, atol=1e-6)


@parametrize_estimators
def test_probabilities_are_calibrated(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4))
    true_proba = expit(2 * X[:, 0] - X[:, 1] - 2)
    y = rng.random(6000) < true_proba
    assert np.abs(estimator_class().fit(X, y).predict_proba(X)[:, 1] - true_proba).mean() < 0.025
    balanced = estimator_class(class_weight="balanced").fit(X, y).predict_proba(X)[:, 1]
    assert (
        np.abs(balanced - expit(2 * X[:, 0] - X[:, 1] - 2 - np.log(y.mean() / (~y).mean()))).mean()
        < 0.03
    )


@parametrize_estimators
@pytest.mark.parametrize(("n_classes", "n_columns"), [(4, 3), (12, 3), (4, 80), (55, 70)])
def test_any_number_of_classes_and_columns(estimator_class, n_classes, n_columns, tmp_path):
    X, y = make_blobs(30 * n_classes, n_columns, centers=n_classes, cluster_std=0.4, random_state=0)
    save(estimator_class().fit(X[::2], y[::2]), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.score(X[1::2], y[1::2]) > 0.85
    assert np.allclose(model.predict_proba(X[:1]), model.predict_proba(X)[:1])


@parametrize_estimators
def test_column_order_and_units_do_not_matter(estimator_class):
    X, y = make_table()
    other = X[:, [3, 0, 4, 2, 1]] * [1, 1e3, 1e-3, 7, 1] + 100
    first, second = (
        estimator_class().fit(X, y).predict_proba(X),
        estimator_class().fit(other, y).predict_proba(other),
    )
    assert np.allclose(first, second, atol=1e-5)


@parametrize_estimators
@pytest.mark.parametrize("jitter", [0, 0.01])
def test_random_labels_with_duplicates_or_groups_predict_the_class_prior(estimator_class, jitter):
    rng, groups = np.random.default_rng(0), np.arange(120).repeat(5)
    X = rng.normal(size=(120, 30))[groups] + jitter * rng.normal(size=(600, 30))
    y = groups % 4 == 0
    model = estimator_class().fit(X, y, groups=groups if jitter else None)
    assert roc_auc_score(y, model.held_out_proba_[:, 1]) < 0.65
    assert np.abs(model.predict_proba(rng.normal(size=(200, 30)))[:, 1] - 0.25).mean() < 0.1


@parametrize_estimators
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0], [1], [2], [3], [10]], [0, 0, 0, 0, 1]),
        ([[0], [0], [5], [6], [20], [21]], [0, 1, 0, 0, 1, 1]),
        ([[-1], [1]], [0, 1]),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),
        (np.ones((9, 3)), np.arange(9) % 3),
        (np.c_[np.zeros(8), np.eye(8, 100)], np.arange(8) % 2),
        (np.arange(9.0)[:, None] * np.ones(70), np.arange(9) // 3),
        (np.arange(12.0).reshape(6, 2) * 1e300, np.arange(6) // 3),
    ],
)
def test_degenerate_tables_give_finite_probabilities_that_agree_with_labels(estimator_class, X, y):
    model, X = estimator_class().fit(X, y), np.asarray(X, dtype=float)
    queries = np.r_[X, np.full_like(X[:1], 1e305)]
    proba = model.predict_proba(queries)
    assert np.isfinite(proba).all() and np.isfinite(model.control_points_).all()
    assert np.array_equal(model.predict(queries), proba.argmax(axis=1))


@parametrize_estimators
@pytest.mark.parametrize("seed", range(3))
def test_an_indicator_of_one_row_does_not_flatten_the_probabilities(estimator_class, seed):
    rng, y = np.random.default_rng(seed), np.arange(180) % 3 == 0
    X = np.c_[rng.normal(size=(180, 4)) + 2 * y[:, None], np.eye(180, 1).repeat(4, axis=1)]
    model = estimator_class().fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - y).mean() < 0.1


@parametrize_estimators
def test_singleton_class_does_not_reduce_the_ensemble(estimator_class):
    X, y = make_table()
    y[0] = 2
    model = estimator_class().fit(X, y)
    assert np.flatnonzero(np.isnan(model.held_out_proba_[:, 0])).tolist() == [0]
    assert model.members_.max() == 2


@parametrize_estimators
def test_zero_weight_classes_and_n_jobs_have_no_effect(estimator_class):
    X, y = make_table(3300, n_classes=3)
    keep_mask, state = y != 1, np.random.get_state()[1].copy()  # noqa: NPY002
    weighted = estimator_class(n_jobs=2).fit(X, y, sample_weight=keep_mask)
    subset = estimator_class(n_jobs=1).fit(X[keep_mask], y[keep_mask])
    assert np.allclose(weighted.predict_proba(X), subset.predict_proba(X), atol=1e-12)
    assert np.array_equal(np.isnan(weighted.held_out_proba_[:, 0]), ~keep_mask)
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.parametrize(
    "model",
    [
        MovingPointsClassifier(0),
        MovingPointsClassifier(init="smart"),
        MovingPointsClassifier(margin=-1),
        SplineMovingPointsClassifier(1),
        SplineMovingPointsClassifier(spline="akima"),
        SplineMovingPointsClassifier(decay=2),
    ],
    ids=repr,
)
def test_invalid_parameters_raise(model):
    with pytest.raises(ValueError, match="must be"):
        model.fit(*make_table())
