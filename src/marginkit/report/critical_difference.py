"""The critical-difference diagram of a comparison."""

from typing import Any, Self

import numpy as np
import pandas as pd
lazy import matplotlib.pyplot as plt

from marginkit.core.validation import check_choice
from marginkit.evaluation.comparison import Comparison
from marginkit.metrics.significance import find_cliques

_LINE_COLOR, _BAR_COLOR = "0.15", "#1f6fb2"
_BAR_SPACING = 0.45  # in lines of text
_TEST_NAMES = {
    "friedman": "Wilcoxon-Holm",
    "wilcoxon": "Wilcoxon",
    "corrected t": "corrected t-test, Holm",
}


class CriticalDifferenceDisplay:
    """Models along an axis of mean rank, with bars joining those that do not differ significantly.

    Parameters
    ----------
    ranks : Series
        Mean rank by model, best first.
    differs : array of bool, of shape (n_models, n_models)
    critical_difference : float, optional
        Drawn as a scale bar above the axis.
    caption : str, optional

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    bars_ : list of Line2D

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from marginkit import compare
    >>> models = {"bayes": GaussianNB(), "dummy": DummyClassifier()}
    >>> result = compare(models, load_iris(return_X_y=True))
    >>> CriticalDifferenceDisplay.from_comparison(result).bars_
    []
    """

    def __init__(
        self,
        ranks: pd.Series,
        differs: Any,
        critical_difference: float | None = None,
        caption: str = "",
    ) -> None:
        self.ranks = ranks
        self.differs = differs
        self.critical_difference = critical_difference
        self.caption = caption

    @classmethod
    def from_comparison(cls, result: Comparison, *, test: str = "nemenyi", ax: Any = None) -> Self:
        """Draw the result of `compare`.

        With ``test="nemenyi"`` the bars span at most the critical difference. With
        ``"pairwise"``, and always for two models or one table, they follow `result.differs`.
        """
        check_choice("test", test, ["nemenyi", "pairwise"])
        if result.test is None:
            raise ValueError(f"A diagram needs two models to finish, not {len(result.ranks)}.")
        differs, scale_length, name = result.differs, None, _TEST_NAMES[result.test]
        if test == "nemenyi" and result.nemenyi is not None:
            differs = (result.nemenyi < result.alpha) & (result.p_value < result.alpha)
            scale_length, name = result.critical_difference, "Nemenyi"
        rank_label = f"Mean rank over {result.n_tables} tables" if result.n_tables > 1 else "Rank"
        caption = f"{rank_label}. A bar joins models that do not differ ({name}, {result.alpha:g})."
        return cls(result.ranks, differs, scale_length, caption).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the diagram, on new axes unless some are given."""
        ranks, n_models = self.ranks.to_numpy(), len(self.ranks)
        cliques = find_cliques(np.asarray(self.differs))
        first_label, n_left = 1.0 + _BAR_SPACING * len(cliques), (n_models + 1) // 2
        top, bottom = -2.8 if self.critical_difference else -1.4, first_label + n_left + 0.9
        if ax is None:
            ax = plt.subplots(figsize=(8, 0.25 * (bottom - top) + 0.2), layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        margin = 0.04 * (n_models - 1)
        ax.set(xlim=(1 - margin, n_models + margin), ylim=(bottom, top))
        ax.set_axis_off()
        self._draw_axis(n_models)

        for index, (name, rank) in enumerate(self.ranks.items()):
            is_left = index < n_left
            y = first_label + (index if is_left else n_models - 1 - index)
            x = 1 - margin if is_left else n_models + margin
            ax.plot([rank, rank, x], [0, y, y], color=_LINE_COLOR, linewidth=0.8)
            label = f"{name}  {rank:.2f} " if is_left else f" {rank:.2f}  {name}"
            ax.text(x, y, label, ha="right" if is_left else "left", va="center", parse_math=False)
        style = {"color": _BAR_COLOR, "linewidth": 3.5, "solid_capstyle": "round"}
        overhang = np.array([-margin, margin]) / 5
        self.bars_ = [
            ax.plot(ranks[list(clique)] + overhang, [0.6 + _BAR_SPACING * index] * 2, **style)[0]
            for index, clique in enumerate(cliques)
        ]
        ax.text((n_models + 1) / 2, bottom, self.caption, ha="center", size="small", color="0.4")
        return self

    def _draw_axis(self, n_models: int) -> None:
        ax = self.ax_
        ax.hlines(0, 1, n_models, color=_LINE_COLOR, linewidth=1)
        ax.vlines(range(1, n_models + 1), 0, -0.3, color=_LINE_COLOR, linewidth=1)
        for tick in range(1, n_models + 1, 1 + n_models // 20):
            ax.text(tick, -0.5, str(tick), ha="center")
        if length := self.critical_difference:
            end = min(1 + length, n_models)
            # The bar is open-ended if it exceeds the axis.
            marker_indices = slice(None) if end < n_models else [0]
            ax.plot([1, end], [-1.8, -1.8], color=_BAR_COLOR, marker="|", markevery=marker_indices)
            ax.text(1, -2.2, f"critical difference {length:.2f}", color=_BAR_COLOR, size="small")
