"""Access to the classifier inside a `Pipeline` or a `ThresholdClassifier`."""

import sys
from typing import Any

from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.pipeline import Pipeline

from marginkit.runtime.types import Ints


def is_pipeline(model: Any) -> bool:
    """Return whether `model` is a `Pipeline`, without the slow import of that class."""
    return "sklearn.pipeline" in sys.modules and isinstance(model, Pipeline)


def unwrap_threshold(model: Any) -> Any:
    """Return the fitted estimator of a `ThresholdClassifier`, or else `model` itself."""
    if not hasattr(model, "apply_threshold"):
        return model
    check_is_fitted(model)
    return model.estimator_


def get_steps(model: Any) -> list[Any]:
    """Return the estimators of a `Pipeline` in order, or else `[model]`."""
    return [step for _, step in model.steps] if is_pipeline(model) else [model]


def get_final_step(model: Any) -> Any:
    """Return the last estimator of a `Pipeline`, or else `model` itself."""
    return get_steps(model)[-1]


def unwrap_classifier(model: Any) -> Any:
    """Return the classifier inside any nesting of pipelines and fitted thresholds."""
    inner = unwrap_threshold(get_final_step(model))
    return model if inner is model else unwrap_classifier(inner)


def take_rows(indices: Ints, *tables: Any) -> list[Any]:
    """Return the rows at `indices` of each table. A table that is None stays None."""
    return [None if table is None else _safe_indexing(table, indices) for table in tables]
