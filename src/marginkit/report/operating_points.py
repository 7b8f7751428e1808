"""The cumulative gains chart and the table of operating points of the positive class."""

import numpy as np

from marginkit.report.curves import Chart, Line, downsample_points
from marginkit.report.text import TextTable
from marginkit.workflow.assessment import MODEL, Assessment, format_percent
from marginkit.workflow.decisions import DecisionPolicy

_FRACTIONS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5])


def build_gains_chart(assessment: Assessment) -> Chart:
    """Return the recall of the positive class against the fraction of rows predicted positive."""
    y_true, y_pred, proba = assessment.predictions[MODEL]
    index = assessment.positive_index
    is_positive, is_predicted = y_true == index, y_pred == index
    ranks = np.unique(-proba[:, index], return_inverse=True)[1]
    fractions, recalls = (
        np.append(0, np.bincount(ranks, weights).cumsum() / weights.sum())
        for weights in (np.ones(len(ranks)), is_positive)
    )
    dot = is_predicted.mean(), is_predicted[is_positive].mean()
    return Chart(
        "Cumulative gains",
        "Fraction of rows, most probable first",
        "Recall",
        "The dot is the chosen threshold; the dashes are guessing.",
        [Line("", "hue0", downsample_points(fractions, recalls), [dot])],
        [(0, 0), (1, 1)],
    )


def build_operating_point_table(assessment: Assessment, policy: DecisionPolicy) -> TextTable:
    """Return the scores at the chosen threshold, and at those that select fixed fractions."""
    y_true, y_pred, proba = assessment.predictions[MODEL]
    index, rule = assessment.positive_index, policy.rule._replace(threshold=None)
    scores, is_positive = proba[:, index], y_true == index
    counts = np.ceil(_FRACTIONS * len(scores) - 1e-9).astype(int)
    points = [
        (f"{threshold:.3g}", rule._replace(positive_index=index).predict_indices(proba, mask))
        for threshold in np.unique(np.sort(scores)[-counts])
        for mask in [scores >= threshold]
    ]
    selected = policy.rule.threshold
    points.append(("Chosen" if selected is None else f"{selected:.3g}, chosen", y_pred))
    rows = []
    for name, labels in sorted(points, key=lambda point: (point[1] == index).sum()):
        n_rows, n_true_positives = (labels == index).sum(), is_positive[labels == index].sum()
        precision = n_true_positives / max(n_rows, 1)
        row = [name, f"{n_rows:,} ({format_percent(n_rows / len(scores))})"]
        row.append(format_percent(n_true_positives / is_positive.sum()))
        lift = f"{precision / is_positive.mean():.1f}"
        row += [format_percent(precision), lift] if n_rows else ["n/a", "n/a"]
        if policy.costs is not None:
            row.append(f"{policy.compute_costs(proba, labels, y_true)[0]:,.6g}")
        rows.append(row)
    header = ["Threshold", "Rows", "Recall", "Precision", "Lift", "Cost"]
    return TextTable(header[: len(rows[0])], rows)
