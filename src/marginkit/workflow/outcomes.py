"""What a model's decisions amount to on a labeled table: costs, coverage and change in scores."""

from typing import Any, NamedTuple

import numpy as np

from marginkit.core.formatting import format_list
from marginkit.metrics.scores import Estimate
from marginkit.workflow.assessment import MODEL, Assessment, format_percent
from marginkit.workflow.decisions import COST_KEYS, DecisionPolicy
from marginkit.workflow.metadata import get_metadata

_RANKING_SCORES = ("roc_auc", "average_precision", "lift")


class Outcome(NamedTuple):
    """Sentences for the verdict, and the same figures under their JSON keys."""

    sentences: list[str]
    fields: dict[str, Any]


def get_training_scores(policy: DecisionPolicy) -> dict[str, Estimate]:
    """Return the stored test scores that are comparable with those at the policy's threshold."""
    scores = get_metadata(policy.model).training_scores or {}
    if scores and policy.positive != policy.model.positive_:
        keys: Any = ["roc_auc"]
    else:
        keys = scores if policy.is_unchanged else _RANKING_SCORES
    return {key: Estimate(*values) for key, values in scores.items() if key in keys}


def summarize_outcome(
    policy: DecisionPolicy, assessment: Assessment, training_scores: dict[str, Estimate]
) -> Outcome:
    """Describe the cost, the prediction sets and the change since training, where they apply."""
    (y_true, y_pred, proba), outcome = assessment.predictions[MODEL], Outcome([], {})
    if training_scores:
        outcome.fields["training_scores"] = training_scores
        old, new = training_scores["roc_auc"], assessment.scores[MODEL].overall["roc_auc"]
        if not np.isnan(change := new.value - old.value):
            # The two tests are independent, so their margins of error add in quadrature.
            margins = (new.high - new.value, old.value - old.low)
            if change > 0:
                margins = (new.value - new.low, old.high - old.value)
            relation = "is clearly above" if change > 0 else "is clearly below"
            if not abs(change) > np.hypot(*margins):
                relation = "does not differ clearly from"
            outcome.sentences.append(f"Its ROC AUC {relation} the {old.value:.3f} of training.")
    if policy.costs is not None:
        costs = policy.compute_costs(proba, y_pred, y_true)
        outcome.sentences.append(f"Its errors on these rows cost {policy.describe_costs(costs)}.")
        outcome.fields["cost"] = dict(zip(COST_KEYS, costs, strict=True))
    if policy.set_thresholds is not None:
        sets = policy.predict_sets(proba, y_pred)
        coverage = {
            label: sets[rows, index].mean()
            for index, label in enumerate(policy.classes)
            if (rows := y_true == index).any()
        }
        ambiguous = (sets.sum(axis=1) > 1).mean()
        lowest = min(coverage, key=coverage.__getitem__)
        outcome.sentences.append(
            f"The prediction sets cover at least {format_percent(coverage[lowest])} of each class "
            f"(lowest for {format_list([lowest])}), and {format_percent(ambiguous)} of them have "
            "several labels."
        )
        outcome.fields["prediction_sets"] = {"coverage": coverage, "ambiguous": ambiguous}
    return outcome
