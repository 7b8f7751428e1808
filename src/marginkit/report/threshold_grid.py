"""Score and margin over the thresholds of two classes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from marginkit.classifiers.chipclass.search import ChipClassifierCV
from marginkit.core.validation import check_choice
from marginkit.report.canvas import escape_mathtext, get_fitted_classifier, get_or_create_axes
from marginkit.runtime.types import Array, Floats


@dataclass(eq=False, repr=False)
class ThresholdGridDisplay:
    """A heat map with one value for each pair of thresholds.

    Parameters
    ----------
    hs : ndarray of shape (2, n_hs)
    values : ndarray of shape (n_hs, n_hs)
    classes : ndarray of shape (2,)
    name : str
        The label of the color bar.
    best_index : (int, int), optional
        The grid point to mark.

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    image_ : AxesImage

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> model = ChipClassifierCV(hs=4).fit(*make_moons(noise=0.3, random_state=0))
    >>> ThresholdGridDisplay.from_estimator(model, values="margin").image_.get_array().shape
    (4, 4)
    """

    hs: Floats
    values: Floats
    classes: Array
    name: str
    best_index: tuple[int, ...] | None = None

    @classmethod
    def from_estimator(cls, estimator: Any, *, values: str = "score", ax: Any = None) -> Self:
        """Draw the "score" or the "margin" of a `ChipClassifierCV` fitted on two classes."""
        check_choice("values", values, ("score", "margin"))
        model = get_fitted_classifier(estimator, ChipClassifierCV, "a ChipClassifierCV")
        if len(model.classes_) != 2:
            raise ValueError(
                f"The grid needs two classes, but the model has {len(model.classes_)}. "
                "Plot the rows of `cv_scores_` instead."
            )
        best = np.array(list(model.h_.values()))[:, None]
        best_index = tuple((model.hs_ == best).argmax(axis=1).tolist())
        if values == "margin":
            return cls(model.hs_, model.cv_margins_, model.classes_, "Margin", best_index).plot(ax)
        name = f"Held-out {model.scoring if isinstance(model.scoring, str) else 'score'}"
        return cls(model.hs_, model.cv_scores_, model.classes_, name, best_index).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the map on `ax`, or on new axes."""
        ax = get_or_create_axes(ax)
        self.ax_, self.figure_ = ax, ax.figure
        self.image_ = ax.imshow(self.values, origin="lower")
        ax.figure.colorbar(self.image_, ax=ax, label=self.name, shrink=0.8)
        for axis, hs, label in zip((ax.yaxis, ax.xaxis), self.hs, self.classes, strict=True):
            ticks = np.arange(0, len(hs), 1 + (len(hs) - 1) // 6)
            axis.set_ticks(ticks, [f"{h:.2f}" for h in hs[ticks]])
            axis.set_label_text(f"h of class {escape_mathtext(label)}")
        if self.best_index:
            ax.plot(*self.best_index[::-1], "o", color="crimson", fillstyle="none", ms=11, mew=2)
        return self
