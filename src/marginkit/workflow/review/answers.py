"""The answers of one or more review workbooks, matched to a table's rows and weighted."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from marginkit.core.formatting import format_count, format_list
from marginkit.core.normalization import normalize_label
from marginkit.runtime.archives import FilePath
from marginkit.workflow.diagnostics import Diagnostics
from marginkit.workflow.labels import find_label
from marginkit.workflow.review.row_keys import compute_row_keys, compute_table_key
from marginkit.workflow.review.workbook import Answer, read_review_workbook

type Workbooks = FilePath | Sequence[FilePath]

MIN_SAMPLED_ROWS = 20  # for a comparison
_SERIAL_EPOCH = pd.Timestamp("1899-12-30")  # day 0 of a spreadsheet


@dataclass(frozen=True, eq=False)
class ReviewedLabels:
    """What reviewers answered. Everything is indexed like `Dataset.y`, and labels are text."""

    given: pd.Series  # the table's own labels
    labels: pd.Series  # every answer
    weights: pd.Series  # of the answers that are evidence: how many rows each represents
    n_sampled: int  # the number of those that were sampled at random

    @property
    def answers(self) -> pd.DataFrame:
        """The answers that are evidence, as the `reviewed` argument of `estimate_noise`."""
        labels, probabilities = self.labels[self.weights.index], 1 / self.weights.clip(lower=1)
        return pd.DataFrame({"label": labels, "inclusion_probability": probabilities})

    @property
    def corrected(self) -> pd.Series:
        """The table's labels with the answers applied."""
        return self.given.mask(self.given.index.isin(self.labels.index), self.labels)

    @property
    def n_corrected(self) -> int:
        """The number of answers that differ from the given label."""
        return int((self.labels != self.given[self.labels.index]).sum())

    @property
    def has_random_sample(self) -> bool:
        """Whether enough randomly sampled rows were answered for a comparison."""
        return self.n_sampled >= min(MIN_SAMPLED_ROWS, len(self.given))

    def to_dict(self) -> dict[str, Any]:
        """Return the counts under their JSON keys."""
        return {"rows": len(self.labels), "corrected": self.n_corrected, "sampled": self.n_sampled}

    def __str__(self) -> str:
        return (
            f"The review answered {format_count(len(self.labels), 'row')} and corrected "
            f"{format_count(self.n_corrected, 'label')}."
        )


class _Round(NamedTuple):
    path: Path
    rows: pd.DataFrame  # the design of the workbook's rows, with `label` where answered
    earlier_rows: pd.Index  # not eligible, because an earlier round had answered them


def load_answers(
    workbooks: Workbooks,
    text: pd.DataFrame,
    y: pd.Series,
    diagnostics: Diagnostics,
    other_classes: Sequence[str] = (),
) -> ReviewedLabels:
    """Read the workbooks of the table whose labeled rows are `text`. A later answer wins."""
    paths: Sequence[Any] = workbooks if isinstance(workbooks, list | tuple) else [workbooks]
    if not all(isinstance(path, str | PathLike) for path in paths):
        raise TypeError(
            f"`reviewed` takes the path of a review workbook or a list of paths, not this "
            f"{type(workbooks).__name__}."
        )
    keys, classes = compute_row_keys(text), sorted({*y.unique(), *other_classes})
    rounds = [_load_round(path, keys, y, classes) for path in dict.fromkeys(map(Path, paths))]
    labels = pd.concat([round_.rows["label"].dropna() for round_ in rounds])
    if n_conflicts := (labels.groupby(level=0).nunique() > 1).sum():
        message = f"The workbooks disagree on {format_count(n_conflicts, 'row')}."
        diagnostics.add("conflicting_answers", f"{message} The last one in `reviewed` is used.")
    labels = labels[~labels.index.duplicated(keep="last")].sort_index().astype("str")
    for path, _, earlier_rows in rounds:
        if n_missing := len(earlier_rows.difference(labels.index)):
            diagnostics.add(
                "missing_review_round",
                f"{path.name} continues an earlier review, whose answers for "
                f"{format_count(n_missing, 'row')} are missing. Add that workbook to `reviewed`.",
                "warning",
            )
    evidence = [round_ for round_ in rounds if _check_evidence(round_, y, diagnostics)]
    return ReviewedLabels(y, labels, *_compute_weights(evidence))


def _load_round(path: Path, keys: pd.Series, y: pd.Series, classes: list[str]) -> _Round:
    design, answers = read_review_workbook(path)
    if find_label(target := design["target"].iloc[0], [y.name]) < 0:
        raise ValueError(f"{path} reviews the column {target!r}, but `target` is {y.name!r}.")
    if design["table_key"].iloc[0] != compute_table_key(keys):
        n_matches = design["key"].isin(keys).sum()
        raise ValueError(
            f"{path} was written for another table, or this one has been edited since: "
            f"{n_matches:,} of its {len(design):,} rows are found here. Pass the table that was "
            "audited. Only the order of its rows and columns may differ."
        )
    is_earlier = design["inclusion_probability"].isna()
    numbers, labels = set(design.index[~is_earlier]), dict[float, str]()
    for answer in answers:
        if (number := normalize_label(str(answer.row))) not in numbers:
            raise ValueError(
                f"{path}: the answer in cell {answer.cell} is for row {answer.row!r}, which was "
                "not selected for review. Restore the row number, or clear the cell."
            )
        label = _match_answer(answer, classes, path)
        if labels.setdefault(float(number), label) != label:
            raise ValueError(
                f"{path}: cell {answer.cell} contradicts another answer for row {number:.0f}. "
                "Clear one of them."
            )
    design["label"] = pd.Series(labels, dtype="str")
    design.index = keys.index[pd.Index(keys).get_indexer(design["key"])]
    rows = design[~is_earlier.to_numpy()].astype({"is_sampled": bool, "flagged": bool})
    suggested = {name: classes[find_label(name, classes)] for name in rows["suggested"].unique()}
    rows["suggested"] = rows["suggested"].map(suggested)
    return _Round(path, rows, design.index.difference(rows.index))


def _match_answer(answer: Answer, classes: list[str], path: Path) -> str:
    """Return the one class that a cell's text, number, boolean or date denotes."""
    value = answer.value
    if isinstance(value, str) and value in classes:
        return value
    keys = [normalize_label(name) for name in classes]
    matches = [
        c for c, key in zip(classes, keys, strict=True) if key == normalize_label(str(value))
    ]
    if not matches and isinstance(value, int | float | datetime.date):
        number = _convert_to_serial(value)
        matches = [name for name in classes if number in _list_serials(name)]
    if len(matches) == 1:
        return str(matches[0])
    problem = f"could mean {format_list(matches)}" if matches else "is not a class"
    raise ValueError(
        f"{path}: {str(value)!r} in cell {answer.cell} {problem}. Choose one of "
        f"{format_list(classes)} from the drop-down list, or clear the cell."
    )


def _convert_to_serial(value: float | datetime.date) -> float:
    """Return the number that a spreadsheet stores for a number, boolean or date."""
    if isinstance(value, datetime.date):
        days = (pd.Timestamp(value).tz_localize(None) - _SERIAL_EPOCH) / pd.Timedelta(days=1)
        return round(float(days), 6)
    return round(float(value), 6)


def _list_serials(label: str) -> list[float]:
    """Return the numbers that a spreadsheet may store for a boolean, percentage or date.

    >>> [_list_serials(label) for label in ("True", "5%", "2024-02-01", "1/2/2024", "yes")]
    [[1.0], [0.05], [45323.0], [45293.0, 45323.0], []]
    """
    if (key := normalize_label(label)) in ("false", "true"):
        return [float(key == "true")]
    if not isinstance(number := normalize_label(label.removesuffix("%")), str):
        return [_convert_to_serial(number / 100)] if label.endswith("%") else []
    orders = [False] if label[:4].isdigit() else [False, True]
    dates = [pd.to_datetime(label, errors="coerce", format="mixed", dayfirst=d) for d in orders]
    return [_convert_to_serial(date) for date in dates if pd.notna(date)]


def _check_evidence(round_: _Round, y: pd.Series, diagnostics: Diagnostics) -> bool:
    """Return whether estimates may rest on a round's answers, and otherwise report why not."""
    rows, name = round_.rows.dropna(subset="label"), round_.path.name
    labels, suggested, given = rows["label"], rows["suggested"], y[rows.index]
    if rows.empty:
        message = f"{name} holds no answers. Fill in its column 'correct label', and save it."
        diagnostics.add("empty_review", message, "warning")
    elif (labels != given).any() and (
        (labels == suggested).all() or (labels == suggested.where(rows["flagged"], given)).all()
    ):
        diagnostics.add(
            "circular_review",
            f"Every answer in {name} equals the audit's suggestion. The answers are applied, but "
            "no estimate or comparison uses them, because a model always agrees with its own "
            "suggestions. If they were copied, have someone answer from the rows' values. If not, "
            "the audit made no mistake on these rows, and its other flags are worth reviewing.",
            "warning",
        )
    elif (labels != given).all() and len(rows) < len(round_.rows):
        diagnostics.add(
            "only_corrections",
            f"Every answer in {name} changes a label. The answers are applied, but no estimate or "
            "comparison uses them. Also answer the rows whose label is right.",
            "warning",
        )
    else:
        return True
    return False


def _compute_weights(rounds: list[_Round]) -> tuple[pd.Series, int]:
    """Return each answer's weight, and the number of answered rows that were sampled at random.

    Each round gives a Horvitz-Thompson estimator of the whole table, in which the rows of earlier
    rounds represent themselves. The rounds are averaged by their sample size, as by Des Raj.
    """
    answered = [round_.rows.dropna(subset="label") for round_ in rounds]
    sampled = [rows.index[rows["is_sampled"]] for rows in answered]
    weights = pd.Series(0.0, sorted({row for rows in answered for row in rows.index}))
    n_sampled = sum(map(len, sampled))
    for (_, rows, earlier_rows), sample in zip(rounds, sampled, strict=True):
        is_answered = rows["label"].notna()
        response_rates = is_answered.groupby(rows["is_sampled"]).transform("mean")
        round_weights = 1 / (rows["inclusion_probability"] * response_rates)[is_answered]
        round_weights = round_weights.reindex(weights.index, fill_value=0.0)
        round_weights += np.isin(weights.index, earlier_rows)
        weights += round_weights * len(sample) / max(n_sampled, 1)
    return weights, len({row for sample in sampled for row in sample})
