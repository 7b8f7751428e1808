"""The label audit of a dataset, with rows identified by the user's ids."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from marginkit.inspection.audit import build_audit
from marginkit.inspection.label_errors import estimate_label_errors
from marginkit.inspection.label_model import LabelModel, fit_label_model
from marginkit.inspection.noise import NoiseEstimate
from marginkit.runtime.memory import require_memory
from marginkit.runtime.progress import track_progress
from marginkit.workflow.dataset import Dataset
from marginkit.workflow.diagnostics import Diagnostics, add_path_to_errors
from marginkit.workflow.sources import (
    assign_columns,
    concat_columns,
    resolve_column_names,
    split_column_names,
)

_OUTPUT_COLUMNS = ["given", "suggested", "suspicion", "flagged", "neighbors", "neighbors_agreeing"]
_OUTPUT_COLUMNS += ["error_probability", "reviewed"]
_MAX_SPARSE_COLUMNS = 2000


class LabelAudit(NamedTuple):
    """The result of `audit_labels`, the most suspect row first. `rows` is None on failure."""

    rows: pd.DataFrame | None  # with `name`, `neighbor_indices` and `neighbor_labels`
    diagnostics: Diagnostics


class DatasetAudit(NamedTuple):
    """The result of `audit_dataset`."""

    rows: pd.DataFrame  # as in `LabelAudit`
    diagnostics: Diagnostics
    noise: NoiseEstimate
    noise_before_review: NoiseEstimate | None  # None unless a review's answers are evidence


def audit_dataset(dataset: Dataset, noise: str = "auto") -> DatasetAudit:
    """Audit the table's own labels, with the answers of the dataset's review as evidence."""
    diagnostics = Diagnostics(dataset.diagnostics)
    with add_path_to_errors(dataset.path):
        rows, model = _rank_label_issues(dataset, diagnostics, noise)
    summarize_errors = partial(
        NoiseEstimate.from_errors, y_encoded=model.y_encoded, classes=model.classes.tolist()
    )
    before = None
    if (model.review.y_reviewed >= 0).any():
        before = summarize_errors(estimate_label_errors(model.proba, model.y_encoded, noise))
    return DatasetAudit(rows, diagnostics, summarize_errors(model.errors), before)


def load_output_columns(dataset: Dataset, keep: Sequence[str]) -> pd.DataFrame:
    """Return the ids and the columns `keep`, as written."""
    if not keep:
        return dataset.ids
    text = dataset.read_text()
    with add_path_to_errors(dataset.path):
        names = resolve_column_names(text, split_column_names(keep, text.columns.tolist()))
    return assign_columns(dataset.ids, {name: text[name] for name in names})


def build_audit_table(rows: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """Return the table that ``marginkit audit`` writes: `inputs`, then the audit's columns."""
    rows = rows.filter(_OUTPUT_COLUMNS)
    rows.insert(0, "row", rows.index + 1)
    return concat_columns(inputs.loc[rows.index], rows)


def audit_for_report(dataset: Dataset, noise: str = "auto") -> LabelAudit:
    """Audit the labels. A failure is only a diagnostic, since the rest of a report still holds."""
    diagnostics = Diagnostics()
    try:
        return LabelAudit(_rank_label_issues(dataset, diagnostics, noise)[0], diagnostics)
    except ValueError as error:
        diagnostics.add("audit_skipped", f"The labels were not audited. {error}")
        return LabelAudit(None, diagnostics)


def _rank_label_issues(
    dataset: Dataset, diagnostics: Diagnostics, noise: str
) -> tuple[pd.DataFrame, LabelModel]:
    X, review = dataset.X, dataset.review
    y, reviewed = (review.given, review.answers) if review else (dataset.y, None)
    if sparse.issparse(X):
        if X.shape[1] > _MAX_SPARSE_COLUMNS:
            raise ValueError(
                f"The audit accepts up to {_MAX_SPARSE_COLUMNS:,} sparse columns, not "
                f"{X.shape[1]:,}. Select fewer columns."
            )
        require_memory(32 * np.prod(X.shape), "The audit of these rows", "Use fewer of them.")
        X = pd.DataFrame(X.toarray(), y.index)
    with diagnostics.capture_warnings():
        for _ in track_progress([X], "Auditing the labels", 1):
            model = fit_label_model(X, y, dataset.split_groups, noise, reviewed, dataset.kinds)
            audit = build_audit(model)
    names, labels = dict(zip(y.index, dataset.row_names.tolist(), strict=True)), dataset.y.to_dict()
    neighbor_labels = [[labels[row] for row in rows] for rows in audit["neighbors"]]
    rows = audit.assign(
        name=dataset.row_names,
        neighbors=[[names[row] for row in rows] for rows in audit["neighbors"]],
        neighbor_indices=audit["neighbors"],
        neighbor_labels=neighbor_labels,
        neighbors_agreeing=list(map(list.count, neighbor_labels, y, strict=True)),
    )
    if review:  # also those answers that are not evidence for the noise model
        index, rows["reviewed"] = review.labels.index, review.labels
        rows.loc[index, "suggested"] = review.labels
        rows.loc[index, "flagged"] = is_wrong = review.labels != y[index]
        rows.loc[index, "suspicion"] = rows.loc[index, "error_probability"] = is_wrong.astype(float)
    return rows.sort_values("suspicion", ascending=False, kind="stable"), model
