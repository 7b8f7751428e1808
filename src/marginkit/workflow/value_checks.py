"""Values that the training table did not have, however few the rows that hold them."""

from copy import copy

import numpy as np
import pandas as pd

from marginkit.core.formatting import format_list
from marginkit.core.normalization import normalize_label
from marginkit.tables import NA_TOKENS, Column, TableEncoder, factorize_strings
from marginkit.tables.encoding.categories import match_categories
from marginkit.workflow.diagnostics import Diagnostics

_MAX_MEDIAN_Z_SCORE = 10
_N_SCALE_CHECK_ROWS = 1000


class ValueChecker:
    """Checks a table batch by batch, and reports each finding about a column once."""

    def __init__(
        self, encoder: TableEncoder | None, columns: list[Column], diagnostics: Diagnostics
    ) -> None:
        self.encoder, self.diagnostics, self.is_first_batch = encoder, diagnostics, True
        # A column is removed from these once it has been reported.
        self.complete_columns = [column.name for column in columns if not column.has_missing]
        self.categorical_columns = [
            column for column in columns if column.kind == "category" and not column.has_infrequent
        ]

    def check_batch(self, X: pd.DataFrame) -> None:
        """Report new missing values, unseen categories and, in the first batch, changed scales."""
        if self.encoder is None:
            return
        has_missing = X.isna().any()
        if names := [name for name in self.complete_columns if has_missing[name]]:
            self.complete_columns = [name for name in self.complete_columns if name not in names]
            self.diagnostics.add(
                "new_missing_values",
                f"There are missing values in {format_list(names)}, unlike in training. They "
                "count as unknown.",
            )
        for column in self.categorical_columns.copy():
            if unseen := _find_unseen_categories(column, X[column.name]):
                self.categorical_columns.remove(column)
                self.diagnostics.add(
                    "unseen_categories",
                    f"{column.name!r} has new values, which count as unknown: "
                    f"{format_list(unseen)}.",
                )
        if self.is_first_batch and (names := _find_rescaled_columns(self.encoder, X)):
            self.diagnostics.add(
                "changed_scale",
                f"Most values of {format_list(names)} are far from those in training. Check the "
                "units.",
            )
        self.is_first_batch = False


def _find_unseen_categories(column: Column, values: pd.Series) -> list[str]:
    categories = {normalize_label(category) for category in column.categories}
    unseen = set(factorize_strings(values)[1]) - NA_TOKENS - set(column.categories)
    unseen -= match_categories(column, list(unseen)).keys()
    return [value for value in sorted(unseen)[:100] if normalize_label(value) not in categories]


def _find_rescaled_columns(encoder: TableEncoder, X: pd.DataFrame) -> list[str]:
    numeric_columns = {column.name for column in encoder.columns_ if column.kind == "number"}
    encoder = copy(encoder)
    encoder.scaling_ = encoder.scaling_._replace(bounds=None)  # clipping would hide the change
    z_scores = np.median(np.abs(encoder.transform(X.iloc[:_N_SCALE_CHECK_ROWS])), axis=0)
    sources = encoder.feature_sources_[z_scores > _MAX_MEDIAN_Z_SCORE]
    return [name for name in sources if name in numeric_columns]
