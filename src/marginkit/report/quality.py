"""The quality of each class's rows, with the filter's thresholds."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from marginkit.classifiers.chipclass.filter import FilteringEstimator
from marginkit.report.canvas import (
    escape_mathtext,
    get_class_colors,
    get_fitted_classifier,
    get_or_create_axes,
)
from marginkit.runtime.types import Array, Floats, Ints


@dataclass(eq=False, repr=False)
class QualityDisplay:
    """A strip of rows for each class, by quality, with a bar at the class's threshold.

    Parameters
    ----------
    quality, y : ndarray of shape (n_rows,)
    classes, thresholds : ndarray of shape (n_classes,)
    kept : ndarray of shape (n_kept,)

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    thresholds_ : LineCollection

    Examples
    --------
    >>> from marginkit import GabrielFilter
    >>> X, y = [[0], [1], [2], [3], [4], [5], [6], [7]], list("aabaabbb")
    >>> display = QualityDisplay.from_estimator(GabrielFilter(h=0.5).fit(X, y), y)
    >>> display.ax_.get_yticklabels()[1].get_text().splitlines()
    ['b', '1 of 4 removed']
    """

    quality: Floats
    y: Array
    classes: Array
    thresholds: Floats
    kept: Ints

    @classmethod
    def from_estimator(cls, estimator: Any, y: Any, *, ax: Any = None) -> Self:
        """Draw a fitted `GabrielFilter`, or a classifier that filters, given its labels."""
        model = get_fitted_classifier(
            estimator, FilteringEstimator, "a GabrielFilter or a ChipClassifier"
        )
        if len(y) != len(model.quality_):
            raise ValueError(
                f"y has {len(y)} labels. Pass the {len(model.quality_)} labels used in fit."
            )
        fitted = model.classes_, model.thresholds_, model.sample_indices_
        return cls(model.quality_, np.ravel(y), *fitted).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the strips on `ax`, or on new axes."""
        ax, names = get_or_create_axes(ax), []
        self.ax_, self.figure_ = ax, ax.figure
        is_kept = np.isin(np.arange(len(self.y)), self.kept)
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(self.y))
        for index, color in enumerate(get_class_colors(len(self.classes))):
            in_class = (self.y == self.classes[index]) & ~np.isnan(self.quality)
            for rows, marker in (in_class & is_kept, "."), (in_class & ~is_kept, "x"):
                ax.plot(self.quality[rows], index + jitter[rows], marker, ms=4, color=color)
            counts = f"{np.sum(in_class & ~is_kept):,} of {in_class.sum():,} removed"
            names.append(f"{escape_mathtext(self.classes[index])}\n{counts}")
        ticks = np.arange(len(names))
        self.thresholds_ = ax.vlines(self.thresholds, ticks - 0.42, ticks + 0.42, color="0.1")
        ax.set_yticks(ticks, names)
        ax.set(xlabel="Fraction of neighbors with the same label")
        ax.set_ylim(len(names) - 0.5, -0.5)
        return self
