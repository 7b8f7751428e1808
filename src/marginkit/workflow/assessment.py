"""A model's test scores next to those of its baselines, and their summary in sentences."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from marginkit.inspection.reviewed import Review
from marginkit.metrics.scores import Predictions, Scores, compute_scores, predict_majority_class
from marginkit.runtime.types import Ints
from marginkit.workflow.true_labels import TrueLabelScores, estimate_true_label_scores

#: The roles of the estimators in a test. The last two are also JSON keys.
MODEL, BASELINE, MAJORITY = "model", "baseline", "guessing"

_MIN_RELIABLE_CLASS_ROWS = 20
_SMALL_AUC_DIFFERENCE = 0.01
_MIN_CLEAR_NOISE_RATE = 0.001  # the lower bound of the interval, at the precision that is printed
_GRADE_BY_MIN_AUC = {0.9: "very well", 0.8: "well", 0.7: "fairly well", 0: "weakly"}


@dataclass(frozen=True)
class Assessment:
    """The predictions of each estimator for the same rows, and their scores."""

    classes: list[Any]
    positive_index: int
    predictions: dict[str, Predictions]
    scores: dict[str, Scores]
    by_period: bool = False  # whether rows are ranked only within their period
    true_labels: TrueLabelScores | None = None  # the model's, if noise is probable or reviewed

    @classmethod
    def from_predictions(
        cls,
        predictions: dict[str, Predictions],
        classes: list[Any],
        positive: Any,
        group_ids: Ints,
        seed: int = 0,
        periods: Ints | None = None,
        noise: str = "none",
        review: Review | None = None,
    ) -> Self:
        """Score the given predictions and those of the majority class."""
        positive_index = classes.index(positive)
        majority = predict_majority_class(predictions[MODEL].y_true, len(classes))
        predictions = predictions | {MAJORITY: majority}
        score_predictions = partial(
            compute_scores, positive=positive_index, group_ids=group_ids, seed=seed, periods=periods
        )
        scores = {role: score_predictions(predictions[role]) for role in predictions}
        true_labels = None
        if scores[MODEL].is_significantly_better(scores[MAJORITY]):
            true_labels = estimate_true_label_scores(
                predictions[MODEL], classes, noise, score_predictions, review
            )
        return cls(classes, positive_index, predictions, scores, periods is not None, true_labels)

    @property
    def class_counts(self) -> Ints:
        """The number of test rows of each class."""
        return np.asarray(self.scores[MODEL].confusion.sum(axis=1))

    @property
    def beats_chance(self) -> bool:
        """Whether the model's ROC AUC is significantly above 0.5."""
        return self.scores[MODEL].is_significantly_better(self.scores[MAJORITY])

    def build_verdict(self) -> list[str]:
        """Summarize the test in a few sentences, the main one first."""
        sentences = [self._describe_ranking(), self._describe_decisions()]
        if self.true_labels:
            ranking, decisions = sentences
            decisions = f"On the given labels, i{decisions[1:]}"
            sentences = [ranking, str(self.true_labels.noise), decisions]
        if BASELINE in self.scores and not np.isnan(self._get_auc(MODEL)):
            sentences.append(self._describe_baseline())
        counts = self.class_counts
        rarest = int(np.where(counts > 0, counts, np.inf).argmin())
        if counts[rarest] < _MIN_RELIABLE_CLASS_ROWS:
            sentences.append(
                f"Class '{self.classes[rarest]}' has only {counts[rarest]} of the test rows, so "
                "rely on the intervals."
            )
        return sentences

    def to_dict(self) -> dict[str, Any]:
        """Return the scores under their JSON keys."""
        model_scores = self.scores[MODEL]
        return {
            "rows_tested": self.class_counts.sum(),
            "scores": model_scores.overall,
            "per_class": {
                label: {"rows": self.class_counts[index]}
                | {key: estimates[index] for key, estimates in model_scores.by_class.items()}
                for index, label in enumerate(self.classes)
            },
            "confusion": model_scores.confusion,
            "estimated_on_true_labels": self.true_labels and self.true_labels.to_dict(),
        } | {role: scores.overall for role, scores in self.scores.items() if role != MODEL}

    def _get_auc(self, role: str) -> float:
        return self.scores[role].overall["roc_auc"].value

    def _describe_ranking(self) -> str:
        if np.isnan(auc := self._get_auc(MODEL)):
            rows = "The rows of each period" if self.by_period else "These rows"
            return f"{rows} are all of one class, so they test only its recall."
        figures = f"ROC AUC {auc:.3f}; guessing gets 0.5"
        if not self.beats_chance:
            return f"This test cannot tell the model from guessing ({figures})."
        if self.true_labels and self.true_labels.noise.interval[0] >= _MIN_CLEAR_NOISE_RATE:
            given_auc, auc = auc, self.true_labels.overall["roc_auc"].value
            figures = (
                f"ROC AUC estimated at {auc:.3f} on true labels, and measured at {given_auc:.3f} "
                "on the given labels"
            )
        grade = next(grade for min_auc, grade in _GRADE_BY_MIN_AUC.items() if auc >= min_auc)
        return f"The model separates the classes {grade} ({figures})."

    def _describe_baseline(self) -> str:
        model, baseline = self.scores[MODEL], self.scores[BASELINE]
        labels = " on the given labels" if self.true_labels else ""
        name = f"logistic regression (ROC AUC {self._get_auc(BASELINE):.3f}{labels})"
        is_close = abs(self._get_auc(MODEL) - self._get_auc(BASELINE)) < _SMALL_AUC_DIFFERENCE
        degree = "slightly" if is_close else "clearly"
        if model.is_significantly_better(baseline) and self.beats_chance:
            return f"It is {degree} ahead of {name}."
        if baseline.is_significantly_better(model) and baseline.is_significantly_better(
            self.scores[MAJORITY]
        ):
            return f"It is {degree} behind {name}{'' if is_close else ': try another model'}."
        return f"It does not differ clearly from {name}."

    def _describe_decisions(self) -> str:
        confusion, counts = self.scores[MODEL].confusion, self.class_counts
        index = self.positive_index
        if len(self.classes) > 2 or not counts[index]:
            recalls = np.diag(confusion) / np.where(counts > 0, counts, np.nan)
            worst = int(np.nanargmin(recalls))
            accuracy = f"It classified {confusion.trace():,} of {confusion.sum():,} rows correctly"
            if recalls[worst] == 1 or np.count_nonzero(counts) == 1:
                return f"{accuracy}."
            return (
                f"{accuracy}. Its recall is lowest for '{self.classes[worst]}', at "
                f"{format_percent(recalls[worst])}."
            )
        label, n_true_positives = f"'{self.classes[index]}'", confusion[index, index]
        if not (n_predicted := confusion[:, index].sum()):
            return f"It never predicted {label}, and so missed all {counts[index]:,} such rows."
        return (
            f"It found {n_true_positives:,} of the {counts[index]:,} rows of class {label} "
            f"({format_percent(n_true_positives / counts[index])}). When it predicted {label}, it "
            f"was right {format_percent(n_true_positives / n_predicted)} of the time."
        )


def format_percent(fraction: float) -> str:
    """Format a fraction with just enough digits to distinguish it from 0% and 100%.

    >>> [format_percent(fraction) for fraction in (0, 0.004, 0.5, 0.9996, 1)]
    ['0%', '0.4%', '50%', '99.96%', '100%']
    """
    margin = min(fraction, 1 - fraction)
    return f"{fraction:.{int(-np.log10(margin * 10.001)) if 0 < margin < 0.01 else 0}%}"
