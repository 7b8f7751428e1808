"""Scores of training rows, each from a model that saw neither the row's label nor its group."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.pipeline import Pipeline

from marginkit.core.calibration import expand_binary_scores
from marginkit.core.dependence import DetectedGroups
from marginkit.core.fitting import fit_with_groups, make_grouped_folds
from marginkit.core.splits import TooFewRowsError
from marginkit.core.wrappers import get_steps, take_rows
from marginkit.runtime.types import Array, Floats, Table

_MIN_PROBA = 1e-15
# Their transformers ignore `y`, unless their tags require it. A tag alone is no proof: a custom
# selector usually has the default one.
_UNSUPERVISED_MODULES = tuple(
    f"sklearn.{name}"
    for name in (
        *("compose", "decomposition", "feature_extraction", "impute", "kernel_approximation"),
        *("pipeline", "preprocessing", "random_projection"),
        "feature_selection._variance_threshold",
    )
)


class TrainingData(NamedTuple):
    """The arguments of `fit`, and the dependence between their rows."""

    X: Table
    y: Array
    groups: Any
    detected: DetectedGroups
    sample_weight: Floats | None

    def fit_clone(self, estimator: Any, rows: Any = None) -> Any:
        """Fit a clone of `estimator` on `rows`, or on all rows."""
        arguments = [self.X, self.y, self.groups, self.detected.groups, self.sample_weight]
        return fit_with_groups(
            clone(estimator), *(arguments if rows is None else take_rows(rows, *arguments))
        )


def get_stored_scores(
    estimator: Any, fitted: Any, data: TrainingData, classes: Array
) -> Floats | None:
    """Return held-out scores that need no refit, or None. `fitted` is the clone of `estimator`."""
    steps = _flatten_steps(fitted)
    if all(isinstance(step, FrozenEstimator) for step in steps):  # it was trained on other rows
        return predict_scores(fitted, data.X, classes)
    *transformers, classifier = steps
    proba = vars(classifier).get("held_out_proba_")  # getattr could reach a wrapped model's
    has_groups = not pd.Index(np.ravel(data.detected.groups)).dropna().is_unique
    if (
        np.shape(proba) != (len(data.y), len(classes))
        or classifier is _flatten_steps(estimator)[-1]  # not cloned, so perhaps not refitted
        or (has_groups and not has_fit_parameter(classifier, "groups"))
        or not all(map(_is_leak_free, transformers))
    ):
        return None
    return np.asarray(np.log(np.maximum(proba, _MIN_PROBA, dtype=np.float64)))


def cross_validate_scores(
    estimator: Any, data: TrainingData, classes: Array, cv: Any, seed: int, sufficient_count: float
) -> Floats:
    """Return out-of-fold scores, or NaN. Stop once each class has `sufficient_count` of them."""
    y_encoded = pd.Index(classes).get_indexer(data.y)
    scores, n_held_out = np.full((len(y_encoded), len(classes)), np.nan), np.zeros(len(classes))
    has_weight = (
        np.ones(len(data.y), bool) if data.sample_weight is None else data.sample_weight > 0
    )
    group_ids = data.detected.group_ids
    group_ids = np.where(has_weight, group_ids, group_ids.max() + (~has_weight).cumsum())
    try:
        for fold in make_grouped_folds(data.X, data.y, cv, data.groups, group_ids, seed):
            train, test = (rows[has_weight[rows]] for rows in fold)
            is_usable = len(test) > 0 and len(np.unique(y_encoded[train])) > 1
            if is_usable and n_held_out.min() < sufficient_count:
                model = data.fit_clone(estimator, train)
                scores[test] = predict_scores(model, _safe_indexing(data.X, test), classes)
                n_held_out += np.bincount(y_encoded[test], minlength=len(classes))
    except TooFewRowsError:
        scores[:] = np.nan
    return scores


def predict_scores(model: Any, X: Table, classes: Array) -> Floats:
    """Return a score per row and class. A class that the model never saw gets the row's lowest."""
    if hasattr(model, "predict_proba"):
        scores = np.log(np.maximum(model.predict_proba(X), _MIN_PROBA, dtype=np.float64))
    else:
        scores = expand_binary_scores(model.decision_function(X))
    with_lowest = np.column_stack([scores, scores.min(axis=1)])
    return np.asarray(with_lowest.take(pd.Index(model.classes_).get_indexer(classes), axis=1))


def _flatten_steps(model: Any) -> list[Any]:
    if not isinstance(model, Pipeline):
        return [model]
    return [
        leaf for step in get_steps(model) if hasattr(step, "fit") for leaf in _flatten_steps(step)
    ]


def _is_leak_free(transformer: Any) -> bool:
    """Return whether a row's training features are known not to depend on its own label."""
    if type(transformer).__module__.startswith("marginkit.tables"):  # cross-fitted, by group
        return True
    parts = [transformer, *getattr(transformer, "get_params", dict)().values()]
    return all(
        type(part).__module__.startswith(_UNSUPERVISED_MODULES)
        and not get_tags(part).target_tags.required
        for part in parts
        if hasattr(part, "fit")
    )
