"""The emphasis that each round of boosting chose."""

from typing import Any, Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from marginkit.classifiers.boosting import EmphasisBoostClassifier
from marginkit.core.validation import check_choice
from marginkit.report.canvas import get_fitted_classifier, get_or_create_axes
from marginkit.runtime.types import Floats

_EMPHASIS_COLOR, _EDGE_COLOR = "#1f6fb2", "#c2571a"


class EmphasisDisplay:
    """Each round's emphasis as a dot, and its edge as a line.

    Parameters
    ----------
    emphases, edges : array of shape (n_rounds,)
    title : str, optional

    Attributes
    ----------
    ax_, edge_ax_, figure_ : the axes of the emphases and of the edges, and their figure
    dots_, line_ : Line2D

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = EmphasisBoostClassifier(n_estimators=20, tol=None).fit(*load_iris(return_X_y=True))
    >>> len(EmphasisDisplay.from_estimator(model, label=2).emphases)
    20
    """

    def __init__(self, emphases: Floats, edges: Floats, title: str = "") -> None:
        self.emphases = emphases
        self.edges = edges
        self.title = title

    @classmethod
    def from_estimator(cls, estimator: Any, *, label: Any = None, ax: Any = None) -> Self:
        """Draw a fitted `EmphasisBoostClassifier`, or a pipeline that ends in one.

        With more than two classes, `label` names the ensemble to draw; the first by default.
        """
        model = get_fitted_classifier(
            estimator, EmphasisBoostClassifier, "an EmphasisBoostClassifier"
        )
        classes = model.classes_.tolist()
        label = classes[0] if label is None else label
        check_choice("label", label, classes)
        if len(classes) == 2:
            return cls(model.emphases_, model.edges_, f"Stopped by: {model.stop_reason_}").plot(ax)
        index = classes.index(label)
        title = f"{label} against the rest. Stopped by: {model.stop_reason_[index]}"
        return cls(model.emphases_[index], model.edges_[index], title).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the rounds on `ax`, or on new axes."""
        ax = get_or_create_axes(ax)
        self.ax_, self.edge_ax_, self.figure_ = ax, ax.twinx(), ax.figure
        rounds = np.arange(1, len(self.edges) + 1)
        ax.axhline(0.5, color="0.8", linewidth=1)
        (self.dots_,) = ax.plot(rounds, self.emphases, "o", color=_EMPHASIS_COLOR, markersize=4)
        (self.line_,) = self.edge_ax_.plot(rounds, self.edges, color=_EDGE_COLOR, linewidth=1.2)
        ax.set_yticks([0, 0.5, 1], ["0\nboundary", "0.5\nReal\nAdaBoost", "1\nerrors"])
        ax.set_yticks(np.arange(11) / 10, minor=True)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Round", ylim=(-0.05, 1.05))
        ax.set_ylabel("Emphasis (dots)", color=_EMPHASIS_COLOR)
        ax.set_title(self.title, parse_math=False)
        self.edge_ax_.set_ylabel("Edge (line)", color=_EDGE_COLOR)
        self.edge_ax_.set_ylim(bottom=0)
        return self
