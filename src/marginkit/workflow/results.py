"""The results of `train_model` and `evaluate_model`."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from marginkit.metrics.scores import Estimate
from marginkit.workflow.assessment import Assessment
from marginkit.workflow.audit import LabelAudit
from marginkit.workflow.dataset import Dataset
from marginkit.workflow.decisions import DecisionPolicy
from marginkit.workflow.diagnostics import Diagnostics
from marginkit.workflow.json_values import to_json_value
from marginkit.workflow.levels import LevelScores
from marginkit.workflow.metadata import get_metadata
from marginkit.workflow.objective import describe_rule
from marginkit.workflow.outcomes import Outcome, summarize_outcome
from marginkit.workflow.review.comparison import ReviewComparison, describe_review

_UNTESTED_VERDICT = "The model was not tested, so its performance is unknown."


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EvaluationResult:
    """A fitted model and its scores on a dataset: all that a report shows."""

    model: Any
    policy: DecisionPolicy
    dataset: Dataset
    class_counts: dict[Any, int]
    positive: Any
    is_default_positive: bool = False
    assessment: Assessment | None  # None if the model was not tested
    test_description: str | None
    audit: LabelAudit | None
    diagnostics: Diagnostics
    drift: pd.DataFrame | None = None  # as from `detect_drift`
    training_scores: dict[str, Estimate] = field(default_factory=dict)
    review_comparison: ReviewComparison | None = None

    @property
    def importances(self) -> pd.Series | None:
        """The importance of each input column, largest first."""
        summary = get_metadata(self.model).column_summary
        return summary.importances if summary else None

    @property
    def verdict(self) -> list[str]:
        """A summary of the test in a few sentences, the main one first."""
        review = self.dataset.review
        if not self.assessment:
            return [_UNTESTED_VERDICT, *([str(review)] if review else [])]
        details = describe_review(review, self.review_comparison) if review else []
        return [*self.assessment.build_verdict(), *self._summarize_outcome().sentences, *details]

    @property
    def operating_point(self) -> str | None:
        """The description of the decision rule, if the model has a threshold."""
        return self.policy.describe_rule()

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with ``--json``, in built-in types."""
        return dict(to_json_value(self._get_fields()))

    def _summarize_outcome(self) -> Outcome:
        if not self.assessment:
            return Outcome([], {})
        return summarize_outcome(self.policy, self.assessment, self.training_scores)

    def _get_fields(self) -> dict[str, Any]:
        dataset = self.dataset
        fields = {
            "table": dataset.path,
            "rows": len(dataset.y),
            "rows_without_label": dataset.n_unlabeled,
            "columns": dataset.kinds,
            "left_out": dataset.excluded_columns,
            "target": dataset.y.name,
            "classes": self.class_counts,
            "positive": str(self.positive),
            "model": get_metadata(self.model).model_name,
            "verdict": " ".join(self.verdict),
            **self.diagnostics.to_dict(),
            "importances": self.importances,
            "model_file": None,
            "report_file": None,
        }
        if dataset.review:
            comparison = self.review_comparison and self.review_comparison.to_dict()
            fields["review"] = dataset.review.to_dict() | {"comparison": comparison}
        if self.drift is not None:
            fields["drift"] = self.drift.reset_index()
        fields |= self.policy.to_dict() | self._summarize_outcome().fields
        return fields | (self.assessment.to_dict() if self.assessment else {})


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TrainingResult(EvaluationResult):
    """A model fitted on all rows, and the cross-validated scores of the same procedure."""

    seed: int
    n_folds: int
    level_scores: LevelScores | None = None  # if given, `assessment` is that of the unseen levels

    @property
    def verdict(self) -> list[str]:
        """A summary of the test in a few sentences, the main one first."""
        headline, *details = super().verdict
        return [headline, *([self.level_scores.describe()] if self.level_scores else []), *details]

    @property
    def operating_point(self) -> str | None:
        """The description of the decision rule. It omits the noise rate if the verdict has one."""
        if not (self.model.noise_rate_ and self.assessment and self.assessment.true_labels):
            return super().operating_point
        policy = self.policy
        rule = describe_rule(policy.rule, policy.objective, self.positive, 0.0, None)
        return f"{rule} on true labels, after a correction for label noise"

    def _get_fields(self) -> dict[str, Any]:
        return super()._get_fields() | {
            "operating_point": self.operating_point,
            "seed": self.seed,
            "folds": self.n_folds,
            "levels": self.level_scores.to_dict() if self.level_scores else None,
            "giveaways": self.dataset.leaky_columns,
        }
