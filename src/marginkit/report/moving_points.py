"""Displays of a moving-points model: its training error and its control points."""

from typing import Any, Self

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from marginkit.classifiers.moving_points.base import PointsClassifier
from marginkit.core.validation import check_number
from marginkit.report.canvas import (
    PredictionGrid,
    add_legend,
    get_class_colors,
    get_fitted_classifier,
    get_or_create_axes,
)
from marginkit.runtime.types import Floats, Table

_EXPECTED_MODEL = "a moving-points classifier"
_LINE_COLOR = "0.1"
_MAX_CURVES = 60


class ConvergenceDisplay:
    """The training error by epoch: of each boundary in gray, and their mean.

    Parameters
    ----------
    error_curves : array-like of shape (n_boundaries, n_epochs + 1)

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    line_ : Line2D
        The mean.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from marginkit import SplineMovingPointsClassifier
    >>> model = SplineMovingPointsClassifier().fit(*make_moons(noise=0.2, random_state=0))
    >>> ConvergenceDisplay.from_estimator(model).ax_.get_xlabel()
    'Epoch'
    """

    def __init__(self, error_curves: Floats) -> None:
        self.error_curves = error_curves

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw a fitted moving-points classifier, or a pipeline that ends in one."""
        return cls(
            get_fitted_classifier(estimator, PointsClassifier, _EXPECTED_MODEL).error_curves_
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the curves on `ax`, or on new axes."""
        ax, curves = get_or_create_axes(ax), np.asarray(self.error_curves)
        self.ax_, self.figure_ = ax, ax.figure
        lines = ax.plot(curves[:: 1 + len(curves) // _MAX_CURVES].T, color="0.75", linewidth=0.7)
        (self.line_,) = ax.plot(curves.mean(axis=0), ".-", color="#1f6fb2", linewidth=2)
        ax.legend([lines[0], self.line_], ["one boundary", "mean"], frameon=False)
        ax.set(xlabel="Epoch", ylabel="Balanced training error", ylim=(0, None))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        return self


class ControlPointsDisplay:
    """The decision regions of a two-feature model, with its boundaries and control points.

    Parameters
    ----------
    regions : PredictionGrid
    votes : ndarray of shape (n_boundaries, *regions.xx0.shape)
        Each boundary is drawn where its vote is zero.
    points : ndarray of shape (n_boundaries, n_points, 2)
    rows : dict of label to ndarray of shape (n_rows, 2)
        The rows to scatter, in the order of the model's classes.

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    points_ : PathCollection

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from marginkit import MovingPointsClassifier
    >>> X, y = make_moons(noise=0.2, random_state=0)
    >>> model = MovingPointsClassifier().fit(X, y)
    >>> ControlPointsDisplay.from_estimator(model, X, y, member=None).points.shape
    (3, 2, 2)
    """

    def __init__(
        self, regions: PredictionGrid, votes: Floats, points: Floats, rows: dict[Any, Any]
    ) -> None:
        self.regions = regions
        self.votes = votes
        self.points = points
        self.rows = rows

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any = None,
        *,
        member: int | None = 0,
        grid_resolution: int = 200,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted moving-points classifier over the range of X, and the rows if y is given.

        The regions are the whole ensemble's. The boundaries are one `member`'s, or all for None.
        """
        model = get_fitted_classifier(estimator, PointsClassifier, _EXPECTED_MODEL)
        regions = PredictionGrid.from_estimator(estimator, X, grid_resolution)
        if member is not None:
            check_number("member", member, 0, int(model.members_.max()), integer=True)
        selected = slice(None) if member is None else model.members_ == member
        votes = model.boundary_votes(regions.queries).T[selected].reshape(-1, *regions.xx0.shape)
        values = np.asarray(X, dtype=np.float64)
        labels = np.full(len(values), None) if y is None else np.ravel(y)
        rows = {label: values[labels == label] for label in model.classes_.tolist()}
        return cls(regions, votes, model.control_points_[selected], rows).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the regions, rows, boundaries and control points on `ax`, or on new axes."""
        ax = get_or_create_axes(ax)
        self.ax_, self.figure_ = ax, ax.figure
        self.regions.plot(ax)
        colors = get_class_colors(len(self.rows))
        entries = [
            (label, ax.scatter(*values.T, s=9, color=color, linewidths=0))
            for (label, values), color in zip(self.rows.items(), colors, strict=True)
            if len(values)
        ]
        for votes in self.votes:
            if votes.min() < 0 < votes.max():
                ax.contour(*self.regions[:2], votes, [0], colors=_LINE_COLOR, linewidths=0.9)
        style = {"color": "white", "edgecolors": _LINE_COLOR, "s": 28, "zorder": 3}
        self.points_ = ax.scatter(*self.points.reshape(-1, 2).T, **style)
        add_legend(ax, [*entries, ("control points", self.points_)])
        return self
