"""The Gabriel graph of two columns, with Chipclass's support edges and boundary."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from matplotlib.collections import LineCollection
from scipy import sparse

from marginkit.classifiers.chipclass.classifier import BaseChipClassifier
from marginkit.graph import gabriel_graph
from marginkit.report.canvas import (
    PredictionGrid,
    add_legend,
    get_class_colors,
    get_fitted_classifier,
    get_or_create_axes,
)
from marginkit.runtime.types import Array, Floats, Ints, Table


@dataclass(eq=False, repr=False)
class GraphDisplay:
    """The filtered graph, its support edges, the removed rows and the boundary.

    Parameters
    ----------
    X : ndarray of shape (n_rows, 2)
    y, classes : ndarray
    kept : ndarray of shape (n_kept,)
        The indices of the rows that the filter kept.
    regions : PredictionGrid, optional

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    edges_, support_edges_ : LineCollection

    Examples
    --------
    >>> from marginkit import ChipClassifier
    >>> X, y = [[0, 0], [0, 1], [3, 0], [3, 1]], list("aabb")
    >>> display = GraphDisplay.from_estimator(ChipClassifier().fit(X, y), X, y)
    >>> len(display.support_edges_.get_segments())
    2
    """

    X: Floats
    y: Array
    classes: Array
    kept: Ints
    regions: PredictionGrid | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Table, y: Any, *, grid_resolution: int = 200, ax: Any = None
    ) -> Self:
        """Draw a `ChipClassifier` or `ChipClassifierCV` over the rows that it was fitted on."""
        model = get_fitted_classifier(estimator, BaseChipClassifier, "a ChipClassifier")
        regions = PredictionGrid.from_estimator(estimator, X, grid_resolution)
        if not len(model.quality_) == len(X) == len(y):
            raise ValueError(
                f"X has {len(X)} rows and y has {len(y)}. "
                f"Pass the {len(model.quality_)} rows that the model was fitted on."
            )
        X, y = np.asarray(X, dtype=np.float64), np.ravel(y)
        return cls(X, y, model.classes_, model.sample_indices_, regions).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the graph on `ax`, or on new axes."""
        ax = get_or_create_axes(ax)
        self.ax_, self.figure_ = ax, ax.figure
        edges = self.kept[np.column_stack(sparse.triu(gabriel_graph(self.X[self.kept])).nonzero())]
        crossing = self.y[edges[:, 0]] != self.y[edges[:, 1]]
        self.edges_ = LineCollection(list(self.X[edges[~crossing]]), colors="0.6", linewidths=0.5)
        self.support_edges_ = LineCollection(list(self.X[edges[crossing]]), colors="#d98c00")
        ax.add_collection(self.edges_)
        ax.add_collection(self.support_edges_)

        entries, is_kept = [], np.isin(np.arange(len(self.y)), self.kept)
        for label, color in zip(self.classes, get_class_colors(len(self.classes)), strict=True):
            in_class, scatter = self.y == label, partial(ax.scatter, color=color, zorder=3)
            entries.append((label, scatter(*self.X[in_class & is_kept].T, s=12, linewidths=0)))
            scatter(*self.X[in_class & ~is_kept].T, s=18, marker="x", linewidths=1)
        entries.append(("removed", ax.scatter([], [], s=18, marker="x", color="0.3", linewidths=1)))
        entries.append(("support edge", self.support_edges_))
        if self.regions:
            self.regions.plot(ax)
            self._draw_boundary(self.regions)
        ax.set_aspect("equal")
        add_legend(ax, entries, fontsize="small")
        return self

    def _draw_boundary(self, regions: PredictionGrid) -> None:
        xx0, xx1, proba = regions.xx0, regions.xx1, regions.proba
        for class_index in range(len(self.classes) - 1):
            margin = proba[..., class_index] - np.delete(proba, class_index, -1).max(axis=-1)
            if margin.min() < 0 < margin.max():
                self.ax_.contour(xx0, xx1, margin, [0], colors="0.1", linewidths=1.2)
