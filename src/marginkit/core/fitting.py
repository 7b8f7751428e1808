"""Fitting and splitting for any estimator, with `groups` and `sample_weight` sent to its steps."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.model_selection import check_cv
lazy from sklearn.pipeline import Pipeline

from marginkit.core.splits import Fold, make_folds
from marginkit.core.wrappers import get_final_step
from marginkit.runtime.types import Ints, Table


def fit_with_groups(
    model: Any,
    X: Table,
    y: Any,
    groups: Any,
    detected_groups: Any = None,
    sample_weight: Any = None,
) -> Any:
    """Fit a clone, giving `groups` and `sample_weight` to every step that accepts them.

    Without `groups`, marginkit's estimators get `detected_groups`, and skip their own detection.
    """
    metadata = {"groups": groups, "sample_weight": sample_weight}
    metadata = {name: value for name, value in metadata.items() if value is not None}
    if get_config()["enable_metadata_routing"]:
        return model.fit(X, y, **{k: v for k, v in metadata.items() if _request_metadata(model, k)})
    return model.fit(X, y, **_prefix_metadata(model, metadata, detected_groups))


def make_grouped_folds(
    X: Table, y: Any, cv: Any, groups: Any, group_ids: Ints, seed: int
) -> list[Fold]:
    """Return folds that keep `group_ids` intact. A splitter sees only X and the user's `groups`."""
    if not isinstance(cv, int | np.integer):
        cv = list(check_cv(cv, y, classifier=True).split(X, y, groups))
    return make_folds(group_ids[:, None], y, cv, None, seed)


def accepts_sample_weight(model: Any) -> bool:
    """Return whether `fit_with_groups` can give `sample_weight` to the model's classifier."""
    model = get_final_step(model)
    if isinstance(model, Pipeline):
        return accepts_sample_weight(model)
    if _is_search(model):
        return accepts_sample_weight(model.estimator)
    return isinstance(model, FrozenEstimator) or has_fit_parameter(model, "sample_weight")


def _is_search(model: Any) -> bool:
    """Return whether `model` has a splitter and forwards keywords, as `GridSearchCV` does."""
    is_wrapper = {"cv", "estimator"} <= getattr(model, "__dict__", {}).keys()
    return is_wrapper and has_fit_parameter(model, "params")


def _prefix_metadata(model: Any, metadata: dict[str, Any], detected_groups: Any) -> dict[str, Any]:
    """Return the keywords of `model.fit` when metadata routing is disabled."""
    if isinstance(model, Pipeline):
        return {
            f"{step_name}__{name}": value
            for step_name, step in model.steps
            for name, value in _prefix_metadata(step, metadata, detected_groups).items()
        }
    if detected_groups is not None and type(model).__module__.startswith("marginkit."):
        metadata = {"groups": detected_groups} | metadata
    params = {name: value for name, value in metadata.items() if has_fit_parameter(model, name)}
    if _is_search(model):
        if not has_fit_parameter(model, "sample_weight") and hasattr(model, "refit"):
            params |= _prefix_metadata(model.estimator, metadata, detected_groups)
        params.pop("groups", None)  # a search gives this keyword to its splitter alone
        splitter_uses_groups = hasattr(model.cv, "split") and (
            not hasattr(model.cv, "get_metadata_routing")
            or get_routing_for_object(model.cv).consumes("split", ["groups"])
        )
        if "groups" in metadata and splitter_uses_groups:
            params["groups"] = metadata["groups"]
    return params


def _request_metadata(model: Any, name: str) -> bool:
    """Request `name` in each nested estimator that has made no choice; return if any takes it."""
    if has_fit_parameter(model, name):
        return True
    for step in model.get_params().values():
        if hasattr(step, "set_fit_request") and has_fit_parameter(step, name):
            requests = getattr(get_routing_for_object(step), "fit", None)
            if requests is not None and requests.requests.get(name, False) is None:
                step.set_fit_request(**{name: True})
    return bool(get_routing_for_object(model).consumes("fit", [name]))
