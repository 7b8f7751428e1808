"""The objective of a decision threshold: its parameters, and its description."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from marginkit.classifiers.decision_rule import DecisionRule, Objective
from marginkit.core.formatting import format_list
from marginkit.workflow.labels import find_label


class ThresholdObjective(NamedTuple):
    """The threshold options of `train_model`, with labels as the user spelled them."""

    optimize: str | None
    min_recall: float | None
    min_precision: float | None
    costs: Mapping[Any, float] | None

    def get_params(self, classes: Sequence[Any]) -> dict[str, Any]:
        """Return the corresponding parameters of `ThresholdClassifier`."""
        check_single_objective([name for name, value in self._asdict().items() if value])
        costs = (self.costs or {}).items()
        return self._asdict() | {
            "optimize": (self.optimize or "balanced_accuracy").replace("-", "_"),
            "costs": {resolve_class(label, classes, "costs"): cost for label, cost in costs}
            or None,
        }


def check_single_objective(names: Sequence[str]) -> None:
    """Raise a ValueError if `names`, the objectives that were passed, has more than one."""
    if len(names) > 1:
        options = ", ".join(f"`{name}`" for name in names)
        raise ValueError(f"A threshold has one objective. Pass only one of {options}.")


def resolve_class(label: Any, classes: Sequence[Any], parameter: str) -> Any:
    """Return the class that `label`, the value of `parameter`, refers to."""
    if (index := find_label(label, classes)) < 0:
        raise ValueError(
            f"`{parameter}` names {label!r}, but the classes are {format_list(classes, 25)}. "
            "Choose one of them."
        )
    return classes[index]


def describe_rule(
    rule: DecisionRule, objective: Objective, positive: Any, noise_rate: float, reason: str | None
) -> str:
    """Describe a decision rule, and the `reason` for it or else its objective."""
    if rule.threshold is not None:
        action = f"'{positive}' at a probability of {rule.threshold:.3g} or more"
    elif objective.optimize == "accuracy":
        action = "the most probable class"
    else:
        weight = "cost" if objective.costs else "inverse frequency"
        action = f"the class whose probability is largest when weighted by its {weight}"
    if reason:
        return f"{action}, {reason}"
    if required := objective.min_recall or objective.min_precision:
        metric = "recall" if objective.min_recall else "precision"
        criterion = f"a {metric} of at least {required:g}"
        if (bound := rule.lower_bound) is not None:  # format 1 has none
            if bound < required:
                criterion += f", of which only {math.floor(100 * bound) / 100:g} can be promised"
            criterion += f" with {100 * objective.confidence:g}% confidence"
    elif objective.costs:
        criterion = "the lowest cost of errors"
    else:
        criterion = f"the best {objective.optimize.replace('_', ' ').replace('f1', 'F1')}"
    if noise_rate:
        criterion += f" on true labels, after a correction for {noise_rate:.1%} wrong labels"
    return f"{action}, chosen for {criterion}"
