"""Validation and encoding of the `reviewed` argument: the true labels of some rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from marginkit.core.formatting import format_list
from marginkit.runtime.types import Floats, Ints


class Review(NamedTuple):
    """One entry per labeled row."""

    y_reviewed: Ints  # the true class, or -1 for a row that was not reviewed
    inclusion_probabilities: Floats  # NaN for a row that was not sampled at random

    @classmethod
    def make_empty(cls, n_rows: int) -> Review:
        """Return a review of none of `n_rows` rows."""
        return cls(np.full(n_rows, -1), np.full(n_rows, np.nan))


def encode_review(reviewed: Any, given: pd.Series, classes: pd.Series) -> Review:
    """Align `reviewed` with the labeled rows of `given`, and encode it as indices of `classes`."""
    if reviewed is None:
        return Review.make_empty(given.count())
    table = _align_rows(reviewed, given.index)[given.notna().to_numpy()]
    labels = table["label"].astype(object)
    y_reviewed = pd.Index(classes.astype(object), dtype=object).get_indexer(labels)
    if len(unknown := labels[labels.notna() & (y_reviewed < 0)]):
        raise ValueError(
            f"`reviewed` has the label {unknown.iloc[0]!r} for row {unknown.index[0]}, but the "
            f"classes are {format_list(classes.tolist(), 25)}. Use one of them, or a missing value."
        )
    inclusion = table["inclusion_probability"].to_numpy(dtype=float, na_value=np.nan)
    if len(invalid := inclusion[(inclusion <= 0) | (inclusion > 1)]):
        raise ValueError(
            f"inclusion_probability must be above 0 and at most 1, not {invalid[0]:g}. Leave it "
            "missing for rows that were not sampled at random."
        )
    return Review(y_reviewed, np.where(y_reviewed >= 0, inclusion, np.nan))


def _align_rows(reviewed: Any, index: pd.Index) -> pd.DataFrame:
    """Return the columns `label` and `inclusion_probability`, with the rows of `index`."""
    if not isinstance(reviewed, pd.DataFrame | pd.Series | Mapping):
        if len(reviewed) != len(index):
            raise ValueError(
                f"`reviewed` has {len(reviewed):,} entries, but y has {len(index):,}. Pass one "
                "per row, missing where it was not reviewed, or a Series indexed by row."
            )
        reviewed = pd.Series(list(reviewed), index, dtype=object)
    if not isinstance(reviewed, pd.DataFrame):
        reviewed = pd.Series(reviewed, dtype=object).to_frame("label")
    if "label" not in reviewed:
        raise ValueError(
            f"`reviewed` needs a column 'label', but has {format_list(list(reviewed))}."
        )
    table = reviewed.reindex(columns=["label", "inclusion_probability"]).astype({"label": object})
    if table.index.equals(index):
        return table
    if index.has_duplicates or table.index.has_duplicates:
        raise ValueError(
            "`reviewed` is matched to y by index, but an index label is repeated. Make both "
            "indexes unique, or pass one entry per row."
        )
    if len(unknown := table.index[~table.index.isin(index)]):
        raise ValueError(
            f"`reviewed` names the row {unknown[0]}, which is not in the index of y. "
            "Index it by the rows of y."
        )
    return table.reindex(index)
