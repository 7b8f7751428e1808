"""The decision rule that meets an objective, given a summary of held-out probabilities."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from marginkit.classifiers.held_out_summary import HeldOutSummary
from marginkit.core.labels import broadcast_per_class
from marginkit.core.validation import check_choice, check_number
from marginkit.metrics.thresholds import (
    OperatingPoint,
    find_f1_threshold,
    find_precision_threshold,
    find_recall_threshold,
)
from marginkit.runtime.types import Array, Bools, Floats, Ints

OBJECTIVES = ("balanced_accuracy", "f1", "accuracy")


class UnmetRequirementWarning(UserWarning):
    """The held-out rows do not establish `min_recall` or `min_precision` at `confidence`."""


class Objective(NamedTuple):
    """The parameters of `ThresholdClassifier` that select its decision rule."""

    optimize: str = "balanced_accuracy"
    min_recall: float | None = None
    min_precision: float | None = None
    costs: Mapping[Any, float] | None = None
    confidence: float = 0.9

    def validate(self) -> None:
        """Raise a ValueError unless there is one valid objective."""
        check_choice("optimize", self.optimize, OBJECTIVES)
        names = "min_recall", "min_precision", "costs"
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        if self.optimize != "balanced_accuracy":
            given["optimize"] = self.optimize
        if len(given) > 1:
            raise ValueError(
                f"Set only one of `optimize`, `min_recall`, `min_precision` and `costs`: {given}."
            )
        for name in given.keys() & {"min_recall", "min_precision"}:
            check_number(name, given[name], 0, 1, exclusive=True)
        check_number("`confidence`", self.confidence, 0, 1, exclusive=True)
        if self.confidence == 1:
            raise ValueError(
                "`confidence` must be below 1, such as 0.9: no sample gives certainty."
            )


class DecisionRule(NamedTuple):
    """A threshold on the positive class. Other rows get the largest weighted probability."""

    positive_index: int
    threshold: float | None
    class_weights: Floats
    lower_bound: float | None = None

    def predict_indices(self, proba: Floats, is_positive: Bools | bool | None = None) -> Ints:
        """Return each row's class index. `is_positive` overrides the threshold."""
        weighted_proba = proba * self.class_weights
        if is_positive is None and self.threshold is not None:
            is_positive = proba[:, self.positive_index] >= self.threshold
        if is_positive is not None:
            weighted_proba[:, self.positive_index] = np.where(is_positive, np.inf, -1)
        return np.asarray(weighted_proba.argmax(axis=1))


def fit_decision_rule(
    objective: Objective, classes: Array, positive_index: int, summary: HeldOutSummary | None
) -> DecisionRule:
    """Return the rule for `objective`. Costs and accuracy need no `summary`."""
    weights: Floats = np.ones(len(classes))
    if objective.costs is not None:
        weights = broadcast_per_class(objective.costs, classes, "costs")
        if not weights.any():
            raise ValueError(
                f"All costs are zero in {objective.costs}. Make at least one positive."
            )
    elif objective.optimize != "accuracy":
        assert summary
        if objective.optimize == "f1" or objective.min_recall or objective.min_precision:
            label = classes.tolist()[positive_index]
            threshold, lower_bound = _search_threshold(objective, label, positive_index, summary)
            return DecisionRule(positive_index, threshold, weights, lower_bound)
        weights /= summary.priors
    return build_bayes_rule(weights, positive_index)


def build_bayes_rule(weights: Floats, positive_index: int) -> DecisionRule:
    """Return Bayes' rule, which has lower variance than a search on the held-out rows."""
    threshold = float(weights[1 - positive_index] / weights.sum()) if len(weights) == 2 else None
    return DecisionRule(positive_index, threshold, weights)


def _search_threshold(
    objective: Objective, label: Any, index: int, summary: HeldOutSummary
) -> OperatingPoint | tuple[float, None]:
    n_positives = n_effective = float(summary.n_effective[index])
    if not n_positives:
        raise ValueError(
            f"Class {label!r} has 0 held-out rows, and a threshold needs at least 1. "
            "Add rows of that class, or set `positive` to another."
        )
    # A recall threshold must include the whole of its bin, so it is the lower edge.
    proba, is_positive, weights = summary.get_sample(index, 0 if objective.min_recall else 0.5)
    if not (required := objective.min_recall or objective.min_precision):
        return find_f1_threshold(proba, is_positive, weights), None
    metric = "recall" if objective.min_recall else "precision"
    find_threshold = find_recall_threshold if objective.min_recall else find_precision_threshold
    if objective.min_precision:  # negative rows count too, and their groups may be larger
        prior = np.average(is_positive, weights=weights)
        n_effective = min(n_positives, prior * summary.n_effective_total)
    point = find_threshold(proba, is_positive, required, objective.confidence, n_effective, weights)
    if point.lower_bound < required:
        message = (
            f"`min_{metric}={required:g}` cannot be promised at "
            f"`confidence={objective.confidence:g}`: with {n_positives:,.0f} independent rows of "
            f"class {label!r}, the threshold ensures a {metric} of "
            f"{np.floor(100 * point.lower_bound) / 100:.2f}. "
            "Add rows of that class, or lower either value."
        )
        warnings.warn(message, UnmetRequirementWarning, stacklevel=4)
    return point
