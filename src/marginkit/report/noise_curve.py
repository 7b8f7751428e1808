"""Scores against the rate of injected label noise."""

from itertools import cycle
from typing import Any, Self

import pandas as pd

from marginkit.evaluation.comparison import NoiseComparison
from marginkit.report.canvas import get_or_create_axes


class NoiseCurveDisplay:
    """The mean score against the noise rate, with a line for each model.

    Parameters
    ----------
    scores : DataFrame of shape (n_rates, n_models), indexed by rate
    score_name : str, default="score"

    Attributes
    ----------
    ax_, figure_ : the matplotlib axes and figure
    lines_ : list of Line2D

    Examples
    --------
    >>> scores = pd.DataFrame({"forest": [0.9, 0.8], "bayes": [0.8, 0.78]}, index=[0, 0.3])
    >>> len(NoiseCurveDisplay(scores).plot().lines_)
    2
    """

    def __init__(self, scores: pd.DataFrame, score_name: str = "score") -> None:
        self.scores = scores
        self.score_name = score_name

    @classmethod
    def from_comparison(cls, comparison: NoiseComparison, *, ax: Any = None) -> Self:
        """Draw the result of `compare` with `noise_rates`."""
        if not isinstance(comparison, NoiseComparison):
            raise TypeError(
                f"comparison must be a NoiseComparison, not a {type(comparison).__name__}. "
                "Pass `noise_rates` to compare."
            )
        return cls(comparison.scores.dropna(how="all", axis=1), comparison.scoring).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the lines on `ax`, or on new axes."""
        ax = get_or_create_axes(ax)
        self.ax_, self.figure_ = ax, ax.figure
        scores = self.scores.sort_values(self.scores.index[-1], axis=1, ascending=False)
        self.lines_ = [
            ax.plot(scores.index, scores[model], marker=marker)[0]
            for model, marker in zip(scores, cycle("os^Dv<>"))
        ]
        ax.set_xticks(scores.index, [f"{100 * rate:g}%" for rate in scores.index])
        ax.set(xlabel="Training labels flipped", ylabel=f"Mean {self.score_name} on test labels")
        for text in ax.legend(self.lines_, map(str, scores), frameon=False).get_texts():
            text.set_parse_math(False)
        return self
