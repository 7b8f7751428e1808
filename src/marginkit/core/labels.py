"""Validation and encoding of labels, sample weights and class weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from marginkit.core.validation import check_row_order
from marginkit.runtime.jit import as_c_contiguous
from marginkit.runtime.types import Array, Floats, Ints, Table

ClassWeight = Mapping[Any, float] | str | None

_MIN_WEIGHT, _MAX_WEIGHT = 1e-50, 1e50  # products of weights must not underflow or overflow


class Labels(NamedTuple):
    """The encoded labels and the weights of the rows of positive weight."""

    classes: Array
    y_encoded: Ints  # indices into `classes`
    sample_weight: Floats
    class_weights: Floats  # one per class
    indices: Ints  # indices into the input rows

    @property
    def weights(self) -> Floats:
        """Each row's sample weight times its class weight."""
        return self.sample_weight * self.class_weights[self.y_encoded]


def validate_labels(y: Any) -> Array:
    """Return the labels as an array of their own type, rejecting missing values and mixed types.

    scikit-learn would make floats of pandas' nullable integers and booleans, and NumPy would make
    the label "nan" of a missing value in a list of strings.

    >>> validate_labels(pd.Series([True, False], dtype=object))
    array([ True, False])
    """
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if (n_missing := pd.isna(labels).sum()) > 0:
        raise ValueError(f"{n_missing} rows have no label (y contains NaN). Drop those rows.")
    if labels.dtype != object:
        return labels
    inferred_type = pd.api.types.infer_dtype(labels.ravel())
    if inferred_type in ("mixed", "mixed-integer"):
        types = sorted({type(label).__name__ for label in labels.flat})
        raise ValueError(f"y mixes the types {types}. Make the labels all text or all numbers.")
    are_numbers = inferred_type in ("boolean", "integer", "floating", "mixed-integer-float")
    return np.array(labels.tolist()) if are_numbers else np.asarray(y)


def encode_labels(y: Any, sample_weight: Any = None, class_weight: ClassWeight = None) -> Labels:
    """Encode labels, leaving out rows and classes of weight zero as if they were absent."""
    y = validate_labels(y)
    # scikit-learn rejects other object labels, such as intervals and dates.
    if y.dtype != object or all(isinstance(label, str) for label in y[:1]):
        check_classification_targets(y)
    y_encoded, classes = pd.factorize(y, sort=True)
    classes = classes.astype(y.dtype)
    weights = validate_sample_weight(sample_weight, len(y))
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give a row a positive weight.")
    totals = np.bincount(y_encoded, weights)
    class_weights = _resolve_class_weights(class_weight, classes, totals)
    is_present = totals * class_weights > 0
    classes = classes[is_present]
    if len(classes) < 2:
        description = f"one class only: {classes.tolist()[0]!r}" if len(classes) else "none"
        raise ValueError(
            "y must have two classes or more, but the rows of positive weight have "
            f"{description}. Add rows of another class."
        )
    sizes = np.r_[totals[is_present], (totals * class_weights)[is_present]]
    if sizes.min() < _MIN_WEIGHT or sizes.max() > _MAX_WEIGHT:
        raise ValueError(
            f"Each class's total weight must be 0 or in [{_MIN_WEIGHT:g}, {_MAX_WEIGHT:g}], not "
            f"{sizes.min():g} to {sizes.max():g}. Rescale sample_weight or class_weight."
        )
    indices = np.flatnonzero(is_present[y_encoded] & (weights > 0))
    y_encoded = (np.cumsum(is_present) - 1)[y_encoded[indices]]
    return Labels(classes, y_encoded, weights[indices], class_weights[is_present], indices)


def validate_training_data(
    estimator: Any,
    X: Table,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    accept_sparse: bool = False,
) -> tuple[Table, Labels]:
    """Validate the input of `fit`, set `classes_`, and return the rows of positive weight."""
    check_row_order(X=X, y=y, sample_weight=sample_weight, groups=groups)
    y = None if y is None else validate_labels(y)
    X, y = validate_data(estimator, X, y, dtype=np.float64, accept_sparse=accept_sparse and "csr")
    labels = encode_labels(y, sample_weight, getattr(estimator, "class_weight", None))
    estimator.classes_ = labels.classes
    X = X if len(labels.indices) == len(y) else X[labels.indices]
    return (as_c_contiguous(X) if isinstance(X, np.ndarray) else X), labels


def broadcast_per_class(value: Any, classes: Array, name: str, default: float = 1.0) -> Floats:
    """Broadcast a number, or a ``{label: number}`` mapping, to one value per class."""
    if isinstance(value, Mapping):
        class_labels = classes.tolist()
        unknown_labels = [label for label in value if label not in class_labels]
        # Unknown labels are allowed if every class has a value: a fold may lack a rare class.
        if unknown_labels and not all(label in value for label in class_labels):
            raise ValueError(f"{name} names {unknown_labels}, but the classes are {class_labels}.")
        value = [value.get(label, default) for label in class_labels]
    elif not isinstance(value, int | float | np.number):
        raise ValueError(f"{name} must be a number or a {{label: number}} dict, not {value!r}.")
    values = np.full(len(classes), value, dtype=np.float64)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative, but is {value!r}.")
    return values


def validate_sample_weight(sample_weight: Any, n_rows: int) -> Floats:
    """Return `sample_weight` as a non-negative float64 array of shape (n_rows,)."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight cannot be negative, but its minimum is {weights.min():g}.")
    return weights


def _resolve_class_weights(class_weight: ClassWeight, classes: Array, totals: Array) -> Floats:
    if class_weight == "balanced":
        mean_total = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.asarray(mean_total / np.where(totals > 0, totals, np.inf))
    if class_weight is None or isinstance(class_weight, Mapping):
        return broadcast_per_class(class_weight or 1.0, classes, "class_weight")
    raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
