"""The text of a result, shared by the terminal and the HTML page."""

from typing import NamedTuple

import numpy as np

from marginkit.core.formatting import format_count
from marginkit.metrics.scores import Estimate
from marginkit.workflow.assessment import BASELINE, MAJORITY, MODEL, Assessment, format_percent
from marginkit.workflow.metadata import get_metadata
from marginkit.workflow.results import EvaluationResult
from marginkit.workflow.review.comparison import ReviewComparison

ESTIMATOR_TITLES = {MODEL: "This model", BASELINE: "Logistic regression", MAJORITY: "Guessing"}
SCORE_TITLES = {
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "balanced_accuracy": "Balanced accuracy",
    "mcc": "MCC",
    "lift": "Lift in the top tenth",
    "accuracy": "Accuracy",
}
_MAX_LISTED = 8
_NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def describe_setup(result: EvaluationResult) -> dict[str, str]:
    """Describe the table, the model and the test, by heading."""
    dataset, counts = result.dataset, result.class_counts
    n_rows, n_columns = dataset.X.shape
    source = f"{dataset.path.name}: " if dataset.path else ""
    unlabeled = f" (and {dataset.n_unlabeled:,} without a label)" if dataset.n_unlabeled else ""
    classes = ", ".join(
        f"'{label}' {counts[label]:,} ({format_percent(counts[label] / sum(counts.values()))})"
        for label in sorted(counts, key=lambda label: -counts[label])[:_MAX_LISTED]
    )
    if len(counts) > _MAX_LISTED:
        classes += f" and {len(counts) - _MAX_LISTED} more"
    if dataset.review:
        classes += ", after the review"
    positive = f"'{result.positive}'"
    if result.is_default_positive:
        rarity = "the rarer class" if len(counts) == 2 else "the rarest class"
        rarity = "the last of equally common classes" if len({*counts.values()}) == 1 else rarity
        positive += f", {rarity} (`positive` names another)"
    descriptions = {
        "Table": f"{source}{format_count(n_rows, 'row')}{unlabeled}, "
        f"{format_count(n_columns, 'column')} in use",
        "Target": f"{dataset.y.name!r}: {classes}",
        "Positive": positive,
        "Model": get_metadata(result.model).model_name,
        "Test": result.test_description,
        "Threshold": result.operating_point,
    }
    return {heading: text for heading, text in descriptions.items() if text}


def describe_importances(result: EvaluationResult) -> str:
    """List the most important columns, if any has an importance."""
    if (importances := result.importances) is None:
        return ""
    largest = importances[importances > importances.max() / 50][:_MAX_LISTED]
    return ", ".join(f"{name} {format_percent(value)}" for name, value in largest.items())


def build_score_table(assessment: Assessment, training_scores: dict[str, Estimate]) -> TextTable:
    """Return the scores of the model next to those of its training and of the baselines."""

    def format_column(scores: dict[str, Estimate], with_interval: bool = True) -> list[str]:
        return [
            format_estimate(scores.get(key, _NO_ESTIMATE), 2 if key == "lift" else 3, with_interval)
            for key in SCORE_TITLES
        ]

    suffix = ", given labels" if assessment.true_labels else ""
    columns = [
        (ESTIMATOR_TITLES[role] + suffix, format_column(scores.overall, role != MAJORITY))
        for role, scores in assessment.scores.items()
    ]
    if assessment.true_labels:
        title = f"{ESTIMATOR_TITLES[MODEL]}, true labels (estimated)"
        columns.insert(1, (title, format_column(assessment.true_labels.overall)))
    if training_scores:
        columns.insert(1, ("In training", format_column(training_scores)))
    titles, values = zip(*columns, strict=True)
    rows = [list(row) for row in zip(SCORE_TITLES.values(), *values, strict=True)]
    return TextTable(["Score (95% interval)", *titles], rows)


def build_class_table(assessment: Assessment) -> TextTable:
    """Return the model's scores for each class."""
    columns = (
        assessment.classes,
        assessment.class_counts,
        *assessment.scores[MODEL].by_class.values(),
    )
    rows = [
        [str(label), f"{count:,}", *map(format_estimate, estimates)]
        for label, count, *estimates in zip(*columns, strict=True)
    ]
    return TextTable(
        ["Given class" if assessment.true_labels else "Class", "Rows", "Recall", "Precision", "F1"],
        rows,
    )


def build_review_table(comparison: ReviewComparison) -> TextTable:
    """Return the scores on the reviewed rows, before and after the review."""
    titles = ["Against given labels", "Against answers", "Difference"]
    if comparison.is_retrained:
        titles = ["Without corrections", "With corrections", "Gain"]
    columns = comparison.before, comparison.after, comparison.gain
    rows = [
        [SCORE_TITLES[key], *(format_estimate(column[key]) for column in columns)]
        for key in comparison.gain
    ]
    return TextTable(["On reviewed rows", *titles], rows)


def format_estimate(estimate: Estimate, digits: int = 3, with_interval: bool = True) -> str:
    """Format a score and its interval.

    >>> format_estimate(Estimate(0.8, 0.71, 0.875))
    '0.800 (0.710, 0.875)'
    """
    if np.isnan(estimate.value):
        return "n/a"
    value, low, high = (f"{number:z.{digits}f}" for number in estimate)
    return f"{value} ({low}, {high})" if with_interval else value
