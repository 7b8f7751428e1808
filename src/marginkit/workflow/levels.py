"""Scores for the seen and unseen levels of a column that may be an entity or a fair feature."""

from typing import Any, NamedTuple

from marginkit.metrics.scores import Estimate
from marginkit.workflow.assessment import MODEL, Assessment

_MIN_AUC_DIFFERENCE = 0.02


class LevelScores(NamedTuple):
    """Two tests of one procedure: on levels of `column` that it was trained on, and on others."""

    column: str
    seen: Assessment
    unseen: Assessment

    @property
    def differ_clearly(self) -> bool:
        """Whether the ROC AUC for unseen levels is lower, by a relevant and significant margin."""
        seen, unseen = _get_auc(self.seen), _get_auc(self.unseen)
        return bool(seen.value > max(unseen.high, unseen.value + _MIN_AUC_DIFFERENCE))

    def describe(self) -> str:
        """State both scores, the lower first."""
        return (
            f"ROC AUC is {_get_auc(self.unseen).value:.3f} for new values of {self.column!r}, "
            f"as in the scores here, and {_get_auc(self.seen).value:.3f} where values recur as "
            "they do in this table."
        )

    def describe_remedy(self) -> str:
        """Say how to fit the model for new levels."""
        return (
            f"The probabilities and the threshold are fitted for values of {self.column!r} that "
            f"recur. If future rows will have new values, pass `group={self.column!r}`."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the model's scores in both tests under their JSON keys."""
        tests = {"unseen": self.unseen, "seen": self.seen}
        return {"column": self.column} | {k: v.scores[MODEL].overall for k, v in tests.items()}


def _get_auc(assessment: Assessment) -> Estimate:
    return assessment.scores[MODEL].overall["roc_auc"]
