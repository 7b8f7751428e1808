"""How many labels are wrong, and which classes are mistaken for which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from marginkit.inspection.label_errors import LabelErrors
from marginkit.inspection.label_model import fit_label_model
from marginkit.runtime.types import Ints, Table

_MAX_CONCLUSIVE_WIDTH = 0.1
_MIN_CONFUSION_FRACTION = 0.03  # of the largest confusion
_MAX_CONFUSIONS = 3


@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """The result of `estimate_noise`. `print` gives a summary.

    Attributes
    ----------
    rate : float
        The estimated fraction of the labels that are wrong.
    interval : tuple of float
        The 95% interval of `rate`.
    transition_matrix : DataFrame
        The probability of each given label (columns) for each true class (rows).
    class_priors : Series
        The estimated fraction of the rows in each true class.
    is_reviewed : bool
        Whether reviewed rows took part. Otherwise the estimate rests on the noise model alone.
    """

    rate: float
    interval: tuple[float, float]
    transition_matrix: pd.DataFrame
    class_priors: pd.Series
    is_reviewed: bool

    @classmethod
    def from_errors(cls, errors: LabelErrors, y_encoded: Ints, classes: Sequence[Any]) -> Self:
        """Sum the rows' probabilities of each true class by their given label."""
        joint = errors.label_proba.T @ np.eye(len(classes))[y_encoded] / len(y_encoded)
        joint += 1e-300 * np.eye(len(classes))  # a review can leave a class without rows
        true, given = pd.Index(classes, name="true"), pd.Index(classes, name="given")
        priors = joint.sum(axis=1)
        return cls(
            float(errors.error_probability.mean()),
            errors.interval,
            pd.DataFrame(joint / priors[:, None], true, given),
            pd.Series(priors, true, name="prior"),
            bool((errors.posterior.sample.y_reviewed >= 0).any()),
        )

    @property
    def is_conclusive(self) -> bool:
        """Whether the interval is narrow: under 0.1, and under half of the minority rows."""
        minority = 1 - (self.class_priors @ self.transition_matrix).max()
        return bool(self.interval[1] - self.interval[0] < min(_MAX_CONCLUSIVE_WIDTH, minority / 2))

    @property
    def confusions(self) -> list[dict[str, Any]]:
        """The most frequent mistakes: `true`, `given`, and the `rate` within the true class."""
        matrix = self.transition_matrix.to_numpy()
        joint = self.class_priors.to_numpy()[:, None] * matrix * (1 - np.eye(len(matrix)))
        order = np.argsort(-joint, axis=None, kind="stable")[:_MAX_CONFUSIONS]
        classes = self.class_priors.index.tolist()
        return [
            {"true": classes[true], "given": classes[given], "rate": float(matrix[true, given])}
            for true, given in zip(*np.unravel_index(order, joint.shape), strict=True)
            if joint[true, given] > max(_MIN_CONFUSION_FRACTION * joint.max(), 1e-4)
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate under its JSON keys."""
        return {
            "rate": self.rate,
            "interval": list(self.interval),
            "conclusive": self.is_conclusive,
            "confusions": self.confusions,
            "transition_matrix": self.transition_matrix.to_dict("index"),
            "class_priors": self.class_priors.to_dict(),
            "summary": str(self),
        }

    def __str__(self) -> str:
        low, high = self.interval
        text = (
            f"An estimated {self.rate:.1%} of the labels are wrong "
            f"(95% interval {low:.1%} to {high:.1%})."
        )
        if low > 0 and self.confusions:
            mistakes = (
                f"{entry['rate']:.1%} of true '{entry['true']}' rows are labeled '{entry['given']}'"
                for entry in self.confusions
            )
            text += f" Most often, {'; '.join(mistakes)}."
        if low > 0 and not self.is_reviewed:
            text += (
                " An outcome that is partly random looks the same, so if the labels are facts, "
                "set the noise option to 'none'."
            )
        if high > 0 and not self.is_reviewed:
            text += " Systematic errors, such as those of a labeling rule, are not counted."
        if not self.is_conclusive:
            text += (
                " The interval is wide because these rows cannot tell label noise from class "
                "overlap. Only reviewed rows can narrow it."
            )
        return text


def estimate_noise(
    X: Table,
    y: Any,
    *,
    groups: Any = None,
    noise: str = "auto",
    reviewed: Any = None,
    kinds: Mapping[str, str] | None = None,
    n_jobs: int | None = -1,
) -> NoiseEstimate:
    """Estimate the fraction of wrong labels, and which classes are mistaken for which.

    Parameters
    ----------
    X : frame or array of shape (n_rows, n_columns)
        Raw: it goes through `TableEncoder`.
    y : array-like of shape (n_rows,)
        Rows without a label are ignored.
    groups : array-like of shape (n_rows,), optional
        Rows of a group are held out together.
    noise : {"auto", "none", "symmetric", "missed"}, default="auto"
        What is known of the noise. "symmetric" affects every class. With "missed", the rarest
        label is reliable where it is given, but some rows of that class lack it.
    reviewed : Series, dict, array-like or DataFrame, optional
        The true labels of some rows: indexed by row, or aligned with y and missing elsewhere.
        A DataFrame has them in `label`, and may give the `inclusion_probability` of rows that were
        sampled at random, which lets those rows correct the model.
    kinds : dict, optional
        As in `TableEncoder`.
    n_jobs : int, default=-1

    Returns
    -------
    NoiseEstimate
        With `rate`, `interval`, `transition_matrix` and `class_priors`.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(1000, centers=[[0, 0], [5, 5]], random_state=0)
    >>> y[:100] = 1 - y[:100]
    >>> low, high = estimate_noise(X, y).interval
    >>> 0.05 < low < 0.1 < high < 0.15
    True
    """
    model = fit_label_model(X, y, groups, noise, reviewed, kinds, n_jobs)
    return NoiseEstimate.from_errors(model.errors, model.y_encoded, model.classes.tolist())
