"""One self-contained HTML page about a result, with no script and no external resource."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd

import marginkit
from marginkit.report.curves import build_charts, select_plotted_classes
from marginkit.report.operating_points import build_gains_chart, build_operating_point_table
from marginkit.report.text import (
    build_class_table,
    build_review_table,
    build_score_table,
    describe_setup,
)
from marginkit.runtime.archives import FilePath, atomic_write
from marginkit.workflow.assessment import MODEL, Assessment
from marginkit.workflow.diagnostics import Diagnostics
from marginkit.workflow.results import EvaluationResult

_MAX_COLUMNS = 15
_MAX_FLAGGED_ROWS = 20
_MAX_UNFLAGGED_ROWS = 5
_MAX_MATRIX_CLASSES = 12
_MAX_ERROR_PAIRS = 15


def write_report(
    result: EvaluationResult, path: FilePath, *, format_message: Callable[[str], str] = str
) -> None:
    """Render a result as one HTML page, and write it atomically. Nothing is fitted.

    Parameters
    ----------
    result : TrainingResult or EvaluationResult
        From `train_model` or `evaluate_model`.
    path : str or path
    format_message : callable, default=str
        Is applied to each diagnostic and description before it is shown.
    """
    template = jinja2.Template(
        files("marginkit.report").joinpath("page.html").read_text(encoding="utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    dataset, importances = result.dataset, result.importances
    audit_rows, audit_diagnostics = result.audit or (None, [])
    diagnostics = Diagnostics(dict.fromkeys([*result.diagnostics, *audit_diagnostics]))
    html = template.render(
        title=f"Predicting {dataset.y.name}" + (f" in {dataset.path.name}" if dataset.path else ""),
        verdict=result.verdict,
        review=result.review_comparison and build_review_table(result.review_comparison),
        cautions=list(map(format_message, diagnostics.get_messages("warning"))),
        notes=list(map(format_message, diagnostics.get_messages("info"))),
        facts={heading: format_message(text) for heading, text in describe_setup(result).items()},
        test=result.assessment and _build_test_context(result, result.assessment),
        drift=_build_drift_rows(result.drift),
        columns=[]
        if importances is None
        else [*importances[importances > 0][:_MAX_COLUMNS].items()],
        suspects=None if audit_rows is None else _build_audit_context(audit_rows),
        id_column=dataset.name_column,
        version=marginkit.__version__,
        format_message=format_message,
        zip=zip,
    )
    with atomic_write(path) as file:
        file.write(html.encode(errors="replace"))


def _build_test_context(result: EvaluationResult, assessment: Assessment) -> dict[str, Any]:
    classes, confusion = assessment.classes, assessment.scores[MODEL].confusion
    errors = confusion - np.diag(confusion.diagonal())
    most_frequent = np.argsort(-errors, axis=None, kind="stable")[:_MAX_ERROR_PAIRS]
    has_positives = 0 < assessment.class_counts[assessment.positive_index] < confusion.sum()
    return {
        "classes": classes,
        "positive": classes[assessment.positive_index],
        "beats_chance": assessment.beats_chance,
        "has_true_labels": assessment.true_labels is not None,
        "by_period": assessment.by_period,
        "overall": build_score_table(assessment, result.training_scores),
        "gains": build_gains_chart(assessment) if has_positives else None,
        "points": build_operating_point_table(assessment, result.policy) if has_positives else None,
        "by_class": build_class_table(assessment),
        "charts": build_charts(assessment),
        "n_plotted": len(select_plotted_classes(assessment)),
        "confusion": confusion.tolist() if len(classes) <= _MAX_MATRIX_CLASSES else None,
        "errors": [
            [classes[i], classes[j], f"{errors[i, j]:,} of {assessment.class_counts[i]:,}"]
            for i, j in zip(*np.unravel_index(most_frequent, errors.shape), strict=True)
            if errors[i, j]
        ],
    }


def _build_drift_rows(drift: pd.DataFrame | None) -> list[list[str]]:
    if drift is None:
        return []
    drifted = drift[drift["drifted"]].nlargest(_MAX_COLUMNS, "effect_size")
    return [
        [str(name), row["change"], f"{row['effect_size']:.2f}"] for name, row in drifted.iterrows()
    ]


def _build_audit_context(audit: pd.DataFrame) -> dict[str, Any]:
    if "reviewed" in audit:  # an answered row needs no further check
        audit = audit[audit["reviewed"].isna()]
    flagged = audit[audit["flagged"]]
    disagreeing = audit[audit["given"] != audit["suggested"]]
    shown = flagged[:_MAX_FLAGGED_ROWS] if len(flagged) else disagreeing[:_MAX_UNFLAGGED_ROWS]
    return {
        "n_rows": len(audit),
        "n_flagged": len(flagged),
        "noun": "unreviewed label" if "reviewed" in audit else "label",
        "rows": shown.to_dict("records"),
    }
