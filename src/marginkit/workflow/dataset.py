"""A labeled table, separated into features, labels, ids, groups and times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marginkit.core.dependence import DetectedGroups
from marginkit.runtime.types import Array, Table
from marginkit.tables import (
    FileDialect,
)
from marginkit.workflow.diagnostics import Diagnostics
from marginkit.workflow.review.answers import ReviewedLabels, Workbooks, load_answers

_MIN_UNIQUE_ID_FRACTION = 0.8


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dataset:
    """The labeled rows of a table, indexed by their position in it, from zero."""

    X: Table  # the columns in use: a frame, or a sparse array
    y: pd.Series  # as text, with the answers of `review` applied
    ids: pd.DataFrame  # as text
    path: Path | None
    n_unlabeled: int
    diagnostics: Diagnostics
    read_text: Callable[[], pd.DataFrame]  # returns every column of these rows as written
    review: ReviewedLabels | None = None
    groups: pd.Series | None = None
    times: pd.Series | None = None
    kinds: dict[str, str] = field(default_factory=dict)  # of the columns in use
    excluded_columns: dict[str, str] = field(default_factory=dict)  # the reason, by name
    leaky_columns: Sequence[str] = ()
    dialect: FileDialect | None = None
    first_index: int = 1  # the libsvm index of the first column of a sparse X
    has_boolean_labels: bool = False
    dependence: DetectedGroups | None = None

    @property
    def split_groups(self) -> Any:
        """The `groups` to pass to estimators: those of the group column and the detected ones."""
        return self.groups if self.dependence is None else self.dependence.groups

    @property
    def typed_labels(self) -> Array:
        """`y` as a model sees it: integers where that loses nothing, as "07" or "+1" would."""
        if self.has_boolean_labels:
            return np.asarray(self.y == "True")
        is_integer = self.y.drop_duplicates().str.fullmatch(r"0|-?[1-9][0-9]{0,15}").all()
        return np.asarray(self.y.astype(np.int64) if is_integer else self.y.to_numpy(object))

    @property
    def name_column(self) -> str | None:
        """The id column whose values are nearly unique, if there is one."""
        fractions = self.ids.nunique() / len(self.ids)
        return fractions.idxmax() if (fractions >= _MIN_UNIQUE_ID_FRACTION).any() else None

    @property
    def row_names(self) -> Array:
        """Each row's id, its number from 1, or both where the id is not unique."""
        numbers = self.y.index.to_series() + 1
        if self.name_column is None:
            return np.asarray(numbers)
        ids = self.ids[self.name_column].astype("str")
        numbered = (ids + " ").fillna("") + "(row " + numbers.astype("str") + ")"
        return np.asarray(ids.mask(ids.duplicated(keep=False) | ids.isna(), numbered), dtype=object)

    def apply_review(self, workbooks: Workbooks | None, classes: Sequence[str] = ()) -> Dataset:
        """Return the dataset with the workbooks' answers, which may also be among `classes`."""
        if workbooks is None or (isinstance(workbooks, list | tuple) and not workbooks):
            return self
        review = load_answers(workbooks, self.read_text(), self.y, self.diagnostics, classes)
        return replace(self, y=review.corrected, review=review)


def check_dataset(dataset: object) -> None:
    """Raise a TypeError unless `dataset` is a `Dataset`."""
    if not isinstance(dataset, Dataset):
        raise TypeError(f"dataset must come from load_dataset, not be a {type(dataset).__name__}.")
