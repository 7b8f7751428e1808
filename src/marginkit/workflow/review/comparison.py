"""Scores before and after a review, measured on the reviewed rows with their sampling weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from marginkit.inspection.reviewed import Review
from marginkit.metrics.scores import Estimate, Predictions, compute_scores
from marginkit.runtime.types import Floats, Ints
from marginkit.workflow.review.answers import MIN_SAMPLED_ROWS, ReviewedLabels

_SCORES = ("roc_auc", "balanced_accuracy", "accuracy")


class EncodedReview(NamedTuple):
    """A review as arrays over some rows. Labels are class indices."""

    y_given: Ints
    review: Review
    weights: Floats  # zero for a row that is not evidence, and for all if the sample is too small

    @classmethod
    def from_labels(cls, reviewed: ReviewedLabels, classes: list[Any], rows: Ints) -> Self:
        """Encode the rows at the indices `rows`. A given label that is no class is corrected."""
        names, index = pd.Index(list(map(str, classes))), reviewed.given.index[rows]
        y_given = names.get_indexer(reviewed.given[index])
        y_given = np.where(y_given < 0, names.get_indexer(reviewed.corrected[index]), y_given)
        answers = reviewed.answers.reindex(index)
        review = Review(
            names.get_indexer(answers["label"]), answers["inclusion_probability"].to_numpy(float)
        )
        weights = reviewed.weights.reindex(index, fill_value=0.0).to_numpy()
        return cls(
            y_given, review, weights if reviewed.has_random_sample else np.zeros_like(weights)
        )

    @property
    def evidence(self) -> Review | None:
        """`review`, unless none of its answers is evidence."""
        return self.review if (self.review.y_reviewed >= 0).any() else None


@dataclass(frozen=True)
class ReviewComparison:
    """Paired scores. For training, the models differ; for a fitted model, the labels do."""

    before: dict[str, Estimate]
    after: dict[str, Estimate]
    gain: dict[str, Estimate]
    is_retrained: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the scores under their JSON keys."""
        return {"before": self.before, "after": self.after, "gain": self.gain, "summary": str(self)}

    def __str__(self) -> str:
        key, name = "roc_auc", "ROC AUC"
        if np.isnan(self.gain[key].value):
            key, name = "accuracy", "accuracy"
        before, after, gain = self.before[key].value, self.after[key].value, self.gain[key]
        change = f"{gain.value:+z.3f}, 95% interval {gain.low:+z.3f} to {gain.high:+z.3f}"
        start = f"On the reviewed rows, weighted to represent the table, {name} is {before:.3f}"
        if not self.is_retrained:
            return (
                f"{start} against the given labels and {after:.3f} against the answers ({change})."
            )
        conclusion = "This sample cannot tell the two models apart."
        if gain.low > 0 or gain.high < 0:
            conclusion = f"The corrections made the model {'better' if gain.low > 0 else 'worse'}."
        return f"{start} without the corrections and {after:.3f} with them ({change}). {conclusion}"


def describe_review(reviewed: ReviewedLabels, comparison: ReviewComparison | None) -> list[str]:
    """Return the sentences about a review in the verdict of a test."""
    if not reviewed.n_corrected:
        return [str(reviewed)]
    counts = (
        f"{reviewed} The other scores are still measured against the given labels, because "
        "correcting the rows that a model disputes inflates its scores."
    )
    if reviewed.has_random_sample:
        return [counts, *([str(comparison)] if comparison else [])]
    return [
        counts,
        f"A before-and-after comparison needs independent answers for {MIN_SAMPLED_ROWS} "
        f"randomly sampled rows, and has {reviewed.n_sampled}.",
    ]


def compare_on_review(
    encoded: EncodedReview,
    after: Predictions,
    before: Predictions | None,
    positive_index: int,
    group_ids: Ints,
    seed: int,
    periods: Ints | None = None,
) -> ReviewComparison | None:
    """Score both held-out predictions against the answers.

    Without `before`, the first score is that of `after` against the given labels.
    """
    rows = np.flatnonzero((encoded.weights > 0) & (encoded.review.y_reviewed >= 0))
    if not len(rows):
        return None
    y_reviewed, weights = encoded.review.y_reviewed, encoded.weights[rows]
    first = before._replace(y_true=y_reviewed) if before else after._replace(y_true=encoded.y_given)
    old, new = (
        compute_scores(
            Predictions._make(array[rows] for array in predictions),
            positive_index,
            group_ids[rows],
            seed,
            None if periods is None else periods[rows],
            weights,
        )
        for predictions in (first, after._replace(y_true=y_reviewed))
    )
    # One more discordant row keeps the interval open where the sample has none (Agresti and Min).
    row_variance = (weights @ weights / weights.sum() ** 2) ** 2
    gain = {}
    for key in _SCORES:
        value = new.overall[key].value - old.overall[key].value
        margin = 1.96 * float(np.sqrt(np.var(new.draws[key] - old.draws[key]) + row_variance))
        gain[key] = Estimate(value, value - margin, value + margin)
    old_scores, new_scores = ({key: s.overall[key] for key in _SCORES} for s in (old, new))
    return ReviewComparison(old_scores, new_scores, gain, before is not None)
