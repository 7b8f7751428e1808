"""A fitted model's decisions at an operating point that is chosen at prediction time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from marginkit.classifiers.decision_rule import (
    DecisionRule,
    Objective,
    build_bayes_rule,
    fit_decision_rule,
)
from marginkit.classifiers.held_out_summary import HeldOutSummary
from marginkit.classifiers.threshold import ThresholdClassifier
from marginkit.core.formatting import format_count
from marginkit.core.labels import broadcast_per_class
from marginkit.core.validation import check_number
from marginkit.core.wrappers import get_final_step
from marginkit.runtime.types import Bools, Floats, Ints
from marginkit.workflow.objective import (
    ThresholdObjective,
    check_single_objective,
    describe_rule,
    resolve_class,
)

_OBJECTIVE_OPTIONS = ("top", "threshold", "optimize", "min_recall", "min_precision")

COST_KEYS = ("model", "all_positive", "none_positive")


@dataclass(frozen=True, kw_only=True)
class DecisionOptions:
    """The options of `predict_table` and `evaluate_model`. None keeps the model's own setting."""

    top: int | None = None
    threshold: float | None = None
    positive: Any = None
    optimize: str | None = None
    min_recall: float | None = None
    min_precision: float | None = None
    confidence: float | None = None
    costs: Mapping[Any, float] | None = None
    coverage: float | None = None

    def __post_init__(self) -> None:
        check_single_objective([name for name in self.given_names if name in _OBJECTIVE_OPTIONS])
        if self.top is not None:
            check_number("`top`", self.top, 1, integer=True)
        if self.threshold is not None:
            check_number("`threshold`", self.threshold, 0, 1)
        if self.coverage is not None:
            check_number("`coverage`", self.coverage, 0, 1, exclusive=True)
        if self.coverage == 1:
            raise ValueError("`coverage` must be below 1, such as 0.9: 1 needs every class.")

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> Self:
        """Remove the decision options from `options`, and return them."""
        return cls(**{field.name: options.pop(field.name, None) for field in fields(cls)})

    @property
    def given_names(self) -> list[str]:
        """The names of the options that are set."""
        return [name for name, value in vars(self).items() if value is not None]


class DecisionPolicy:
    """Turns one table's probabilities into labels and prediction sets, batch by batch.

    With `top`, `select_top` must first see the probabilities of the whole table.
    """

    def __init__(self, model: Any, options: DecisionOptions | None = None) -> None:
        self.model, self.options = model, options or DecisionOptions()
        self.classes, given = model.classes_.tolist(), self.options.given_names
        if given and not hasattr(model, "predict_proba"):
            raise ValueError(
                f"`{given[0]}` needs probabilities, which this {type(model).__name__} lacks. Wrap "
                "it in a ThresholdClassifier."
            )
        last_step = get_final_step(model)
        self.wrapper = wrapper = last_step if isinstance(last_step, ThresholdClassifier) else None
        #: Whether the labels are those of the model's `predict`.
        self.is_unchanged = set(given) <= {"coverage"}
        self.has_rule = wrapper is not None or not self.is_unchanged
        self.objective = wrapper.get_objective() if wrapper else Objective("accuracy")
        self.rule = DecisionRule(0, None, np.ones(len(self.classes)))
        if wrapper:
            self.rule = wrapper.get_decision_rule()
        if not self.is_unchanged:
            self._update_rule()
        costs = self.objective.costs
        self.costs = broadcast_per_class(costs, model.classes_, "costs") if costs else None
        self.set_thresholds = None
        if coverage := self.options.coverage:
            summary = self._get_summary("coverage")
            self.set_thresholds = summary.compute_conformal_thresholds(coverage)
        self._n_top = self._n_ties_selected = self._n_ties_seen = 0

    @property
    def positive(self) -> Any:
        """The class to which the threshold applies."""
        return self.classes[self.rule.positive_index]

    def select_top(self, batches: Iterable[Floats]) -> None:
        """Set the threshold to the lowest of the `top` highest probabilities in `batches`."""
        assert self.options.top
        highest = np.zeros(0)
        for proba in batches:
            highest = np.append(highest, proba[:, self.rule.positive_index])
            start = max(len(highest) - self.options.top, 0)
            highest = np.partition(highest, start)[start:] if start else highest
        self.rule = self.rule._replace(threshold=float(highest.min(initial=1)))
        self._n_top = len(highest)
        self._n_ties_selected = int((highest == self.rule.threshold).sum())

    def predict_indices(self, proba: Floats) -> Ints:
        """Return the class indices of the next rows. With `top`, earlier rows win a tie."""
        if not self.options.top:
            return self.rule.predict_indices(proba)
        assert self.rule.threshold is not None
        scores = proba[:, self.rule.positive_index]
        is_tied = scores == self.rule.threshold
        is_selected = is_tied & (self._n_ties_seen + is_tied.cumsum() <= self._n_ties_selected)
        self._n_ties_seen += int(is_tied.sum())
        return self.rule.predict_indices(proba, is_selected | (scores > self.rule.threshold))

    def predict_sets(self, proba: Floats, y_pred: Ints) -> Bools:
        """Return a mask of each row's prediction set. An empty set gets the predicted class."""
        assert self.set_thresholds is not None
        sets = np.asarray(proba >= self.set_thresholds)
        is_empty = ~sets.any(axis=1)
        sets[is_empty, y_pred[is_empty]] = True
        return sets

    def compute_costs(self, proba: Floats, y_pred: Ints, y_true: Ints | None = None) -> Floats:
        """Return the total cost of `y_pred`, of predicting all rows positive, and of none.

        Without `y_true`, it is the expectation under `proba`.
        """
        assert self.costs is not None
        rows = np.arange(len(proba))
        class_proba = proba if y_true is None else y_true[:, None] == np.arange(len(self.classes))
        losses = class_proba * self.costs
        extremes = [self.rule.predict_indices(proba, is_positive) for is_positive in (True, False)]
        return np.array([losses.sum() - losses[rows, y].sum() for y in (y_pred, *extremes)])

    def describe_costs(self, totals: Floats) -> str:
        """Describe the result of `compute_costs`."""
        cost, if_all, if_none = (f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in totals)
        label = f"'{self.positive}'"
        return (
            f"{cost}, against {if_all} if all rows are predicted {label} and {if_none} if none is"
        )

    def describe_rule(self) -> str | None:
        """Describe the decision rule, unless it is a plain classifier's own."""
        if not self.has_rule:
            return None
        reason = None
        if self.options.threshold is not None:
            reason = "as requested"
        elif self.options.top:
            reason = f"which selects the top {format_count(self._n_top, 'row')}"
            if self._n_ties_seen > self._n_ties_selected:
                reason += (
                    f", including only the first {self._n_ties_selected:,} of the "
                    f"{self._n_ties_seen:,} that tie at it"
                )
        noise_rate = getattr(get_final_step(self.model), "noise_rate_", 0.0)
        return describe_rule(self.rule, self.objective, self.positive, noise_rate, reason)

    def to_dict(self) -> dict[str, Any]:
        """Return the threshold and its description under their JSON keys, if there is a rule."""
        description = self.describe_rule()
        fields = {"threshold": self.rule.threshold, "operating_point": description}
        return fields if description else {}

    def _update_rule(self) -> None:
        options, saved = self.options, self.objective
        requested = ThresholdObjective(
            options.optimize, options.min_recall, options.min_precision, options.costs or None
        )
        confidence = saved.confidence if options.confidence is None else options.confidence
        has_objective = any(value is not None for value in requested)
        objective = Objective(**requested.get_params(self.classes)) if has_objective else saved
        self.objective = objective = objective._replace(confidence=confidence)
        objective.validate()
        is_fixed = options.top is not None or options.threshold is not None
        required = not is_fixed and (objective.min_recall or objective.min_precision)
        if options.confidence is not None and not required:
            raise ValueError("`confidence` needs `min_recall` or `min_precision`. Pass one too.")
        index, weights = self._get_positive_index(is_fixed), self.rule.class_weights
        if objective.costs or (has_objective and objective.optimize == "accuracy"):
            self.rule = fit_decision_rule(objective, self.model.classes_, index, None)
        elif is_fixed or not (required or objective.optimize == "f1" or objective != saved):
            self.rule = build_bayes_rule(weights, index)
        else:
            summary = self._get_summary(options.given_names[-1])
            self.rule = fit_decision_rule(objective, self.model.classes_, index, summary)
        if options.threshold is not None:
            self.rule = self.rule._replace(threshold=float(options.threshold))

    def _get_positive_index(self, is_required: bool) -> int:
        if self.options.positive is not None:
            return int(
                self.classes.index(resolve_class(self.options.positive, self.classes, "positive"))
            )
        if self.wrapper:
            return self.rule.positive_index
        if is_required:
            raise ValueError(
                f"This {type(self.model).__name__} has no positive class. Name it with `positive`."
            )
        costs = self.objective.costs or {self.classes[-1]: 1}
        return int(self.classes.index(max(costs, key=costs.__getitem__)))

    def _get_summary(self, option: str) -> HeldOutSummary:
        if self.wrapper and (summary := self.wrapper.held_out_summary_):
            return summary
        model = "a model from format 1" if self.wrapper else f"this {type(self.model).__name__}"
        remedy = "Retrain it" if self.wrapper else "Retrain it inside a ThresholdClassifier"
        raise ValueError(
            f"`{option}` needs held-out probabilities, which {model} does not store. {remedy}, "
            "or use `top`, `threshold` or `costs`."
        )
