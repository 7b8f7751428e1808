"""Held-out scores against the balance factor."""

from typing import Any, Self

import numpy as np
from matplotlib import colormaps

from marginkit.classifiers.svm import RebalancedSVCCV
from marginkit.report.canvas import get_fitted_classifier, get_or_create_axes
from marginkit.runtime.types import Floats

_SCORE_NAMES = {"roc_auc": "Held-out ROC AUC", "average_precision": "Held-out average precision"}


class BalanceDisplay:
    """A score against the balance factor, with a line for each C.

    Parameters
    ----------
    balances, Cs : array-like
    scores : array-like of shape (n_balances, n_Cs)
    score_name : str, default="ROC AUC"
    chosen : (float, float), optional
        The selected balance and its score, which are circled.

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    lines_ : list of Line2D

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from marginkit import RebalancedSVCCV
    >>> model = RebalancedSVCCV(Cs=[1, 100]).fit(*make_classification(random_state=0))
    >>> [line.get_label() for line in BalanceDisplay.from_estimator(model).lines_]
    ['C = 1', 'C = 100']
    """

    def __init__(
        self,
        balances: Floats,
        Cs: Floats,
        scores: Floats,
        score_name: str = "ROC AUC",
        chosen: tuple[float, float] | None = None,
    ) -> None:
        self.balances = balances
        self.Cs = Cs
        self.scores = scores
        self.score_name = score_name
        self.chosen = chosen

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw the search of a fitted `RebalancedSVCCV`, or of a pipeline that ends in one."""
        model = get_fitted_classifier(estimator, RebalancedSVCCV, "a RebalancedSVCCV")
        if np.isnan(model.best_score_):
            raise ValueError(
                f"`cv={model.cv!r}` scored no fold, so `cv_scores_` is NaN. "
                "Fit on at least 2 distinct rows per class."
            )
        score_name, best = _SCORE_NAMES[model.scoring], (model.balance_, model.best_score_)
        return cls(model.balances_, model.Cs_, model.cv_scores_, score_name, best).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the lines on `ax`, or on new axes."""
        ax = get_or_create_axes(ax)
        self.ax_, self.figure_ = ax, ax.figure
        colors = colormaps["viridis"](np.linspace(0, 0.85, len(self.Cs)))
        self.lines_ = [
            ax.plot(self.balances, scores, ".-", color=color, label=f"C = {C:,g}")[0]
            for C, scores, color in zip(self.Cs, np.transpose(self.scores), colors, strict=True)
        ]
        if self.chosen:
            ax.plot(*self.chosen, "o", color="crimson", fillstyle="none", ms=11, label="selected")
        ticks = ["-1\nmajority\nalone", "-0.5", "0", "0.5", "1\nminority\nalone"]
        ax.set_xticks(np.linspace(-1, 1, 5), ticks)
        ax.set(xlabel="Balance factor", ylabel=self.score_name)
        ax.legend(frameon=False)
        return self
