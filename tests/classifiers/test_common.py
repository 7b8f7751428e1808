"""Invariants of every public classifier."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import ClassifierMixin, clone
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import has_fit_parameter

import marginkit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

GRAPH_MODELS = [
    marginkit.ChipClassifier(),
    marginkit.ChipClassifier(sigma=1.0, gating="exp"),
    marginkit.ChipClassifierCV(hs=4),
    marginkit.GabrielClassifier(),
    marginkit.GabrielMixtureClassifier(),
    marginkit.SSVClassifier(),
    marginkit.SSVClassifier("gaussian"),
]
OTHER_MODELS = [
    marginkit.AutoClassifier(),
    marginkit.EmphasisBoostClassifier(),
    marginkit.ForestClassifier(),
    marginkit.LogisticClassifier(),
    marginkit.MovingPointsClassifier(),
    marginkit.RebalancedSVC(),
    marginkit.RebalancedSVCCV(),
    marginkit.SplineMovingPointsClassifier(),
]
MODELS = GRAPH_MODELS + OTHER_MODELS
every_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def make_table(n_classes=3, n_rows=150):
    return make_classification(
        n_rows, 5, n_informative=3, n_classes=n_classes, flip_y=0.1, random_state=0
    )


def predict_scores(model, X):
    return (model.predict_proba if hasattr(model, "predict_proba") else model.decision_function)(X)


def get_expected_failed_checks(model):
    if model in OTHER_MODELS:
        names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
        return dict.fromkeys(names, "randomized or solved iteratively")
    return {}


@parametrize_with_checks(
    [*MODELS, marginkit.GabrielFilter()], expected_failed_checks=get_expected_failed_checks
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_no_public_classifier_is_left_out():
    public = [getattr(marginkit, name) for name in marginkit.__all__]
    classifiers = {
        each for each in public if isinstance(each, type) and ClassifierMixin in each.__mro__
    }
    assert classifiers - {marginkit.ThresholdClassifier} == {type(model) for model in MODELS}


@every_model
def test_a_saved_model_gives_the_same_outputs(model, tmp_path):
    X, y = make_table()
    X, y = pd.DataFrame(X, columns=list("abcde")), np.array(["007", "07", "None"])[y]
    model = clone(model).fit(X, y)
    marginkit.save(model, tmp_path / "model")
    loaded = marginkit.load(tmp_path / "model")
    np.testing.assert_array_equal(predict_scores(loaded, X), predict_scores(model, X))
    assert set(loaded.predict(X)) == {"007", "07", "None"}


@every_model
def test_jobs_and_batches_change_nothing_and_the_global_generator_is_untouched(model):
    X, y = make_table(n_rows=300)
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    options = [{"n_jobs": n} if "n_jobs" in model.get_params() else {} for n in (1, 2)]
    one, two = (clone(model).set_params(**each).fit(X, y) for each in options)
    np.testing.assert_array_equal(predict_scores(one, X), predict_scores(two, X))
    np.testing.assert_allclose(
        predict_scores(one, X[37:38]), predict_scores(one, X)[37:38], atol=1e-10
    )
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


@every_model
def test_predict_is_the_argmax_even_with_a_singleton_class(model):
    X, queries = np.array([[0.0], [1], [2], [3], [10]]), np.linspace(-5, 15, 41)[:, None]
    model = clone(model).fit(X, [0, 0, 0, 0, 1])
    best = predict_scores(model, queries)
    best = best.argmax(axis=1) if best.ndim == 2 else best > 0
    np.testing.assert_array_equal(model.predict(queries), best)


@every_model
def test_constant_columns_and_more_columns_than_rows(model):
    rng, y = np.random.default_rng(0), np.arange(24) % 2
    X = np.column_stack([np.full(24, 7.0), rng.normal(size=(24, 40)) + y[:, None]])
    result = predict_scores(clone(model).fit(X, y), X)
    assert np.isfinite(result).all()
    assert roc_auc_score(y, result[:, 1] if result.ndim == 2 else result) > 0.9
    assert np.isfinite(predict_scores(clone(model).fit(X[:, :1], y), X[:, 1:2])).all()


@pytest.mark.parametrize(
    "model", [model for model in MODELS if has_fit_parameter(model, "sample_weight")], ids=repr
)
def test_a_class_of_weight_zero_is_absent(model):
    X, y = make_table()
    weighted = clone(model).fit(X, y, sample_weight=y != 1)
    without = clone(model).fit(X[y != 1], y[y != 1])
    assert weighted.classes_.tolist() == [0, 2]
    np.testing.assert_allclose(predict_scores(weighted, X), predict_scores(without, X), atol=1e-9)


@pytest.mark.parametrize("model", GRAPH_MODELS, ids=repr)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_graph_models_ignore_the_order_of_rows_and_the_names_of_classes(model, n_classes):
    X, y = make_table(n_classes)
    X, permutation = np.round(X * 2), np.random.default_rng(0).permutation(len(y))
    first = clone(model).fit(X, y).predict_proba(X + 0.1)
    second = (
        clone(model)
        .fit(X[permutation], np.array(list("zyx"))[y[permutation]])
        .predict_proba(X + 0.1)
    )
    np.testing.assert_allclose(first, second[:, ::-1], atol=1e-7)


@pytest.mark.parametrize("model", GRAPH_MODELS, ids=repr)
def test_graph_models_treat_integer_weights_as_repeated_rows(model):
    X, y = make_table(n_classes=2)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = clone(model).fit(X, y, sample_weight=counts)
    repeated = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(
    "model", [marginkit.GabrielMixtureClassifier(), marginkit.SSVClassifier("gaussian")], ids=repr
)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_gaussian_units_ignore_the_scale_of_the_table(model, scale):
    X, y = make_table()
    unscaled, scaled = (clone(model).fit(X * s, y).predict_proba(X * s) for s in (1, scale))
    np.testing.assert_allclose(scaled, unscaled, atol=1e-6)


@pytest.mark.parametrize("search", [marginkit.ChipClassifierCV, marginkit.RebalancedSVCCV])
def test_a_search_warns_when_no_fold_has_a_score(search):
    X, y = [[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]
    with pytest.warns(UserWarning, match="nothing was tuned"):
        model = search(cv=LeaveOneOut()).fit(X, y)
    assert np.isnan(model.cv_scores_).all()
    assert model.predict(X).tolist() == y
