"""Validate the classifier's parameters, and resolve those left at "auto"."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from marginkit.classifiers.boosting.booster import EMPHASIS_GRID, BoostingParams
from marginkit.classifiers.boosting.ensemble import EnsembleConfig
from marginkit.classifiers.boosting.regressor_booster import RegressorBooster
from marginkit.classifiers.boosting.tree_booster import MAX_DEPTH, TreeBooster
from marginkit.classifiers.trees import bin_columns
from marginkit.classifiers.trees.params import TreeParams, resolve_max_features
from marginkit.core.holdout import make_internal_folds
from marginkit.core.splits import Fold, build_split_groups
from marginkit.core.validation import check_choice, check_number
from marginkit.runtime.types import Floats, Ints

_MAX_SMALL_ROWS = 2500  # up to here, random splits and small steps were the most accurate
_MIN_LARGE_ROWS = 10_000  # from here, one fold is enough for early stopping


def make_ensemble_config(model: Any, X: Floats, folds: list[Fold]) -> EnsembleConfig:
    """Convert the parameters of an `EmphasisBoostClassifier` into its ensembles' configuration."""
    given, auto_values = vars(model), _get_auto_values(model, len(X))
    settings = given | {name: value for name, value in auto_values.items() if is_auto(given[name])}
    check_number("n_estimators", model.n_estimators, 1, integer=True)
    if (tol := settings["tol"]) is not None:
        check_number("tol", tol)
    params = _resolve_boosting_params(settings)
    make_booster: Any
    if model.estimator is None:
        tree_params, bins = _resolve_tree_params(settings, *X.shape), bin_columns(X, model.n_jobs)
        make_booster = partial(TreeBooster, params=params, bins=bins, tree_params=tree_params)
    elif has_fit_parameter(model.estimator, "sample_weight"):
        make_booster = partial(RegressorBooster, params=params, X=X, estimator=model.estimator)
    else:
        raise ValueError(
            f"The fit method of `estimator={model.estimator!r}` does not accept sample_weight. "
            "Pass a regressor that does, or `estimator=None` for the default trees."
        )
    n_estimators, learning_rate = int(model.n_estimators), params.learning_rate
    return EnsembleConfig(make_booster, learning_rate, n_estimators, tol, folds, model.n_jobs)


def make_auto_folds(model: Any, X: Floats, y_encoded: Ints, groups: Any, seed: int) -> list[Fold]:
    """Return the early-stopping folds of ``cv="auto"``."""
    if model.estimator is not None or model.learning_rate == 1 or model.tol is None:
        return []
    group_ids, is_large = build_split_groups(X, groups), len(X) >= _MIN_LARGE_ROWS
    folds = make_internal_folds(group_ids, y_encoded, 5 if is_large else 3, seed)
    folds = [fold for fold in folds if len(fold.test)]
    # With a few large groups, the first fold may have only one class.
    if is_large and folds and len(np.unique(y_encoded[folds[0].test])) > 1:
        return folds[:1]
    return folds


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _get_auto_values(model: Any, n_rows: int) -> dict[str, Any]:
    """Return the published values, or for shrinkage values that depend on `n_rows`."""
    is_small, uses_trees = n_rows <= _MAX_SMALL_ROWS, model.estimator is None
    depth = 4 if is_small else 5 if n_rows < _MIN_LARGE_ROWS else 6
    if model.learning_rate == 1 or (model.learning_rate == "auto" and not uses_trees):
        trees = {"max_depth": depth, "min_samples_leaf": 1, "max_features": 1.0, "cuts": "best"}
        return trees | {"learning_rate": 1, "subsample": 1, "tol": 0.01, "emphasis_every": 1}
    return {
        "learning_rate": float(np.clip(np.sqrt(n_rows) / 220, 0.2, 0.8)),
        "subsample": 1 if not uses_trees else 0.6 if is_small else 0.85,
        "tol": 0.001,
        "emphasis_every": 1 if is_small or not uses_trees else 10,
        "max_depth": depth,
        "min_samples_leaf": int(np.clip(round(np.sqrt(n_rows) / 10), 1, 10)),
        "max_features": 0.5,
        "cuts": "random" if is_small else "best",
    }


def _resolve_boosting_params(settings: dict[str, Any]) -> BoostingParams:
    emphasis = settings["emphasis"]
    is_dynamic = isinstance(emphasis, str) and emphasis == "dynamic"
    if not is_dynamic:
        check_number('emphasis, unless "dynamic",', emphasis, 0, 1)
    check_number("emphasis_every", settings["emphasis_every"], 1, integer=True)
    for name in ("learning_rate", "subsample"):
        check_number(name, settings[name], 0, 1, exclusive=True)
    return BoostingParams(
        emphases=EMPHASIS_GRID if is_dynamic else np.array([float(emphasis)]),
        emphasis_every=int(settings["emphasis_every"]),
        learning_rate=float(settings["learning_rate"]),
        subsample=float(settings["subsample"]),
    )


def _resolve_tree_params(settings: dict[str, Any], n_rows: int, n_columns: int) -> TreeParams:
    check_number("max_depth", settings["max_depth"], 1, MAX_DEPTH, integer=True)
    check_number("min_samples_leaf", settings["min_samples_leaf"], 1, integer=True)
    check_choice("cuts", settings["cuts"], ["auto", "best", "random"])
    l2_penalty = 10.0 if n_rows <= _MAX_SMALL_ROWS else 20.0
    return TreeParams(
        max_depth=int(settings["max_depth"]),
        min_samples_leaf=int(settings["min_samples_leaf"]),
        max_features=resolve_max_features(settings["max_features"], n_columns),
        random_splits=settings["cuts"] == "random",
        signed=True,
        l2_penalty=l2_penalty if settings["learning_rate"] < 1 else 0.0,
    )
