"""The report's curves, as points in the unit square. The page draws them as SVG."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from marginkit.report.text import ESTIMATOR_TITLES
from marginkit.runtime.types import Bools, Floats, Ints
from marginkit.workflow.assessment import BASELINE, MODEL, Assessment

Points = list[tuple[float, float]]

_MAX_PLOTTED_CLASSES = 6
_GRID_SIZE = 300
_MIN_ROWS_PER_BIN = 25


class Line(NamedTuple):
    name: str
    style: str  # a class in the page's style sheet
    points: Points
    dots: Points


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    caption: str
    lines: list[Line]
    reference: Points  # a straight line, if any


class _BinaryPredictions(NamedTuple):
    """One class against the rest, as one estimator predicts it."""

    name: str
    style: str
    y_true: Bools
    y_pred: Bools
    y_proba: Floats


def build_charts(assessment: Assessment) -> list[Chart]:
    """Return the precision-recall, ROC and calibration charts, or none if one class was tested."""
    if np.count_nonzero(assessment.class_counts) < 2:
        return []
    binary = _binarize_predictions(assessment)
    prevalence = float(binary[0].y_true.mean())
    is_binary = len(assessment.classes) == 2
    dot = "The dot is the chosen threshold"
    return [
        Chart(
            "Precision and recall",
            "Recall",
            "Precision",
            f"Higher is better. {dot}{'; the dashes are guessing' if is_binary else ''}.",
            list(map(_build_precision_recall_line, binary)),
            [(0, prevalence), (1, prevalence)] if is_binary else [],
        ),
        Chart(
            "ROC curve",
            "False positive rate",
            "Recall",
            f"The top left corner is best. {dot}; the dashes are guessing.",
            list(map(_build_roc_line, binary)),
            [(0, 0), (1, 1)],
        ),
        Chart(
            "Calibration",
            "Predicted probability",
            "Observed frequency",
            "On the dashes, a probability of 0.3 comes true 3 times in 10.",
            list(map(_build_calibration_line, binary)),
            [(0, 0), (1, 1)],
        ),
    ]


def select_plotted_classes(assessment: Assessment) -> Ints:
    """Return the positive class or, of more than two, the few with the lowest recall."""
    if len(assessment.classes) == 2:
        return np.array([assessment.positive_index])
    recalls = np.array([recall.value for recall in assessment.scores[MODEL].by_class["recall"]])
    return np.sort(
        np.argsort(recalls)[: min(_MAX_PLOTTED_CLASSES, np.count_nonzero(assessment.class_counts))]
    )


def _binarize_predictions(assessment: Assessment) -> list[_BinaryPredictions]:
    def binarize_class(role: str, class_index: int, name: str, style: str) -> _BinaryPredictions:
        true_classes, predicted, probabilities = assessment.predictions[role]
        return _BinaryPredictions(
            name,
            style,
            true_classes == class_index,
            predicted == class_index,
            probabilities[:, class_index],
        )

    if len(assessment.classes) > 2:
        plotted = enumerate(select_plotted_classes(assessment))
        return [
            binarize_class(MODEL, class_index, str(assessment.classes[class_index]), f"hue{hue}")
            for hue, class_index in plotted
        ]
    styles = {MODEL: "hue0", BASELINE: "baseline"}
    roles = [role for role in styles if role in assessment.predictions]
    return [
        binarize_class(role, assessment.positive_index, ESTIMATOR_TITLES[role], styles[role])
        for role in roles
    ]


def _build_precision_recall_line(binary: _BinaryPredictions) -> Line:
    name, style, y_true, y_pred, y_proba = binary
    precision, recall, _ = precision_recall_curve(y_true, y_proba)
    # As steps, whose area is the average precision.
    steps = downsample_points(np.repeat(recall, 2)[1:-1], np.repeat(precision[:-1], 2))
    dots: Points = [(y_pred[y_true].mean(), y_true[y_pred].mean())] if y_pred.any() else []
    return Line(name, style, steps, dots)


def _build_roc_line(binary: _BinaryPredictions) -> Line:
    name, style, y_true, y_pred, y_proba = binary
    false_positive_rate, recall, _ = roc_curve(y_true, y_proba)
    dot = y_pred[~y_true].mean(), y_pred[y_true].mean()
    return Line(name, style, downsample_points(false_positive_rate, recall), [dot])


def _build_calibration_line(binary: _BinaryPredictions) -> Line:
    """Use ten probability intervals, and merge each small one into the next lower."""
    name, style, y_true, _, y_proba = binary
    bins = np.minimum(y_proba * 10, 9).astype(int)
    min_rows = min(_MIN_ROWS_PER_BIN, len(y_proba) / 4)
    points, is_binned = [], np.zeros(len(y_proba), dtype=bool)
    for bin_index in range(9, -1, -1):
        rows = (bins >= bin_index) & ~is_binned
        n_below = np.count_nonzero(bins < bin_index)
        if rows.any() and (n_below == 0 or min(rows.sum(), n_below) >= min_rows):
            points.append((float(y_proba[rows].mean()), float(y_true[rows].mean())))
            is_binned |= rows
    return Line(name, style, points, points)


def downsample_points(x: Floats, y: Floats) -> Points:
    """Keep the points that move the line by about a pixel, and its two ends."""
    points = np.column_stack([x, y])
    keep_mask = np.r_[True, np.diff(np.round(points[:-1] * _GRID_SIZE), axis=0).any(axis=1), True]
    return [(x, y) for x, y in points[keep_mask].tolist()]
