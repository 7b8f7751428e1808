"""Plotting utilities for the displays of fitted models."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from sklearn.utils.validation import check_is_fitted
lazy import matplotlib.pyplot as plt

from marginkit.core.validation import check_number
from marginkit.core.wrappers import get_final_step, unwrap_classifier
from marginkit.runtime.types import Array, Floats, Table


def get_or_create_axes(ax: Any) -> Any:
    """Return the given axes, or those of a new figure."""
    return plt.figure(layout="constrained").add_subplot() if ax is None else ax


def get_fitted_classifier[Model](estimator: Any, cls: type[Model], expected: str) -> Model:
    """Find a fitted classifier of type `cls`, inside any pipeline or threshold wrapper."""
    model = unwrap_classifier(estimator)
    check_is_fitted(model)
    if not isinstance(model, cls):
        raise TypeError(f"This display needs {expected}, not {type(model).__name__}.")
    return model


def get_class_colors(n_classes: int) -> Floats:
    """Return a color for each class: blue and red for two."""
    if n_classes == 2:
        return np.asarray(colormaps["RdBu_r"]([0.1, 0.9]))
    return np.asarray(colormaps["tab10"](np.arange(n_classes) % 10))


def escape_mathtext(text: Any) -> str:
    """Escape a label, so that matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Any, entries: list[tuple[Any, Any]], **options: Any) -> None:
    """Add a legend of (label, artist) pairs."""
    labels, artists = zip(*entries, strict=True)
    ax.legend(artists, [escape_mathtext(label) for label in labels], **options)


class PredictionGrid(NamedTuple):
    """The predictions of a model of two columns on a grid that covers the data."""

    xx0: Floats
    xx1: Floats
    queries: Table  # the grid's rows
    proba: Floats  # (*xx0.shape, n_classes)
    names: list[str]

    @classmethod
    def from_estimator(cls, model: Any, X: Table, resolution: int) -> PredictionGrid:
        """Predict on a `resolution` x `resolution` grid that covers X."""
        check_number("grid_resolution", resolution, 2, integer=True)
        if get_final_step(model) is not model or model.n_features_in_ != 2:
            raise ValueError(
                "A boundary can be drawn only for the classifier itself, fitted on two columns. "
                "From a pipeline, pass its last step and the transformed rows."
            )
        model.predict(X)  # validates the columns of X
        values, names = np.asarray(X, dtype=np.float64), getattr(model, "feature_names_in_", None)
        padding = np.where(np.ptp(values, axis=0) > 0, 0.08 * np.ptp(values, axis=0), 1)
        limits = values.min(axis=0) - padding, values.max(axis=0) + padding
        xx0, xx1 = np.meshgrid(*np.linspace(*limits, resolution).T)
        grid = np.column_stack([xx0.ravel(), xx1.ravel()])
        queries = grid if names is None else pd.DataFrame(grid, columns=names)
        proba = model.predict_proba(queries).reshape(*xx0.shape, -1)
        return cls(xx0, xx1, queries, proba, ["x0", "x1"] if names is None else list(names))

    def plot(self, ax: Any) -> None:
        """Shade by the probability of the second class, or with more by the predicted one."""
        n_classes = self.proba.shape[-1]
        z_values: Array
        if n_classes == 2:
            z_values = self.proba[..., 1]
            style = {"levels": np.linspace(0, 1, 11), "cmap": "RdBu_r", "alpha": 0.3}
        else:
            z_values, levels = self.proba.argmax(axis=-1), np.arange(n_classes + 1) - 0.5
            style = {"levels": levels, "colors": get_class_colors(n_classes), "alpha": 0.2}
        ax.contourf(self.xx0, self.xx1, z_values, **style)
        ax.set(xlim=self.xx0[0, [0, -1]], ylim=self.xx1[[0, -1], 0])
        ax.set(xlabel=escape_mathtext(self.names[0]), ylabel=escape_mathtext(self.names[1]))
