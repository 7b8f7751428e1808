"""TableEncoder: from a frame of mixed types to the float64 array that a model takes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from marginkit.core.labels import validate_sample_weight
from marginkit.core.splits import encode_groups
from marginkit.core.validation import check_choice, check_number, check_row_order
from marginkit.runtime.types import Array, Floats, Ints, Table
from marginkit.tables.column_names import find_columns
from marginkit.tables.distributions import fit_distributions
from marginkit.tables.encoding.categories import encode_categories
from marginkit.tables.encoding.column_types import KINDS, Column
from marginkit.tables.encoding.conversion import stack_numeric_inputs
from marginkit.tables.encoding.frames import match_columns, to_frame
from marginkit.tables.encoding.inference import infer_columns
from marginkit.tables.encoding.references import fit_references
from marginkit.tables.encoding.supervised.features import (
    SupervisedFeatures,
    fit_supervised_features,
)
from marginkit.tables.encoding.supervised.hashing import combine_hashes, hash_strings
from marginkit.tables.encoding.supervised.inputs import build_group_ids, hash_columns
from marginkit.tables.encoding.supervised.levels import Levels
from marginkit.tables.encoding.supervised.roles import (
    assign_roles,
    detect_codes,
    find_code_candidates,
    find_repeating_ids,
)
from marginkit.tables.encoding.supervised.supervision import build_supervision, encode_classes


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a table of numbers, categories and dates, with missing values, as float64.

    Numbers and durations are standardized, with outliers clipped; missing ones get the median and
    an indicator. Categories are one-hot encoded, or ranked if they are ordered. Dates give time,
    season, weekday and hour. Ids and constant columns are dropped. Columns are matched by name,
    and a change of dtype gives the same features or an error.

    With class labels, text and high-cardinality categories become a few cross-fitted features.
    Without labels, text is dropped and only the most frequent categories are told apart.

    Takes pandas and Polars frames, Arrow tables, dense arrays, dicts and lists of dicts.

    Parameters
    ----------
    kinds : dict, optional
        Overrides the inferred type of the named columns: "number", "category", "date" or "text"
        to use one, "id" to drop it.
    min_count : int, default=5
        Categories with fewer rows than this share one indicator, and their names are not stored,
        unless the table is so small that they are most of the column.
    max_levels : int, default=30
        Categories beyond this many of the most frequent share that indicator too. If they are
        over 2% of the rows, the column has a high cardinality.

    Attributes
    ----------
    columns_ : list of Column
        Each input column's `name`, `kind`, whether it is `used`, and if not the `reason`.
    feature_sources_ : ndarray of shape (n_features_out,)
        The name of the input column behind each feature; of several, the main one.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Set when the table has column names. An array's columns are called x0, x1, ...

    Examples
    --------
    >>> table = pd.DataFrame(
    ...     {"id": [1, 2, 3, 4], "age": ["20", "?", "30", "40"], "smokes": ["no", "yes"] * 2}
    ... )
    >>> encoder = TableEncoder().fit(table)
    >>> encoder.get_feature_names_out().tolist()
    ['age', 'age (missing)', 'smokes=yes']
    >>> encoder.transform(table[:2]).round(2).tolist()
    [[-1.41, 0.0, 0.0], [0.0, 1.0, 1.0]]
    """

    feature_names_out_: Array
    feature_sources_: Array
    supervised_: SupervisedFeatures | None

    def __init__(
        self, kinds: Mapping[str, str] | None = None, *, min_count: int = 5, max_levels: int = 30
    ) -> None:
        self.kinds = kinds
        self.min_count = min_count
        self.max_levels = max_levels

    def fit(self, X: Table, y: Any = None, groups: Any = None) -> Self:
        """Learn each column's encoding, and with class labels `y` the supervised features.

        Until the encoder is refitted or saved, `transform` recognizes the training rows and gives
        them their cross-fitted features, so ``fit(X, y).transform(X)`` leaks no label.
        """
        fitted = self._fit_all(X, y, groups, None)
        if fitted is not None:
            rows, held_out = fitted
            keys = pd.Index(self.hash_rows(X)[rows])
            self.held_out_features_ = pd.DataFrame(held_out, keys)[~keys.duplicated()]
        return self

    def fit_transform(
        self, X: Table, y: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Floats:
        """Fit, and return features to train on: no row's features have seen its own label.

        Duplicates, and the rows of one of `groups`, are held out together. `sample_weight` holds
        frequency weights for the supervised features. Rows without a label or of weight zero do
        not count for these, and are encoded as new rows.
        """
        fitted = self._fit_all(X, y, groups, sample_weight)
        output = self._encode_unsupervised(X)
        if fitted is not None and self.supervised_:
            rows, held_out = fitted
            supervised = output[:, -held_out.shape[1] :]
            if len(rows) < len(output):
                supervised[:] = self.supervised_.compute_features(self._hash_columns(X))
            supervised[rows] = held_out
        return output

    def transform(self, X: Table) -> Floats:
        """Return the features, of shape (n_rows, n_features_out)."""
        check_is_fitted(self)
        output = self._encode_unsupervised(X)
        if self.supervised_:
            supervised = self.supervised_.compute_features(self._hash_columns(X))
            if hasattr(self, "held_out_features_"):
                indices = self.held_out_features_.index.get_indexer(self.hash_rows(X))
                supervised[indices >= 0] = self.held_out_features_.to_numpy()[indices[indices >= 0]]
            output[:, -supervised.shape[1] :] = supervised
        return output

    def explain_words(self, X: Table, column: str) -> pd.DataFrame:
        """Return the contribution of each word of a text `column` to the ``(score)`` features.

        The frame is indexed by row position and word. Its values are log-odds, with a column for
        each score: one, of the second class, if there are two. It is empty if no score is used.
        """
        check_is_fitted(self)
        texts = [c.name for c in self.columns_ if c.is_hashed and c.kind != "number"]
        check_choice("`column`", column, texts)
        assert self.supervised_
        scores = self.supervised_.explain_words(column, self._hash_columns(X)[column])
        names = self.feature_names_out_[len(self.feature_names_out_) - scores.shape[1] :]
        return scores.set_axis(names, axis=1)

    def decompose(self, X: Table) -> dict[str, tuple[Ints, Floats]]:
        """Return, by input column, indices of supervised features and the column's part of them.

        Subtracting that part from `transform`'s output gives the features of a value that was never
        seen. A pair of columns counts in full for both.
        """
        check_is_fitted(self)
        if not self.supervised_:
            return {}
        start = len(self.feature_names_out_) - len(self.supervised_.center)
        parts = self.supervised_.decompose(self._hash_columns(X))
        return {name: (start + indices, values) for name, (indices, values) in parts.items()}

    def fit_columns(self, X: Table) -> Self:
        """Infer `columns_` as a fit with labels does, but learn no supervised feature."""
        return self._fit_columns(*to_frame(X), is_supervised=True)

    def hash_rows(self, X: Table) -> Array:
        """Return a hash of each row's used values, which ignores spelling and column order."""
        bits = (self._encode_unsupervised(X) + 0.0).view(np.uint64)  # adding zero turns -0 into 0
        hashes = combine_hashes(hash_strings(self.feature_names_out_.tolist()), bits).sum(axis=1)
        for name, levels in self._hash_columns(X).items():
            hashes += combine_hashes(hash_strings([name]), levels.hashes)
        return np.asarray(hashes)

    def _fit_all(
        self, X: Table, y: Any, groups: Any, sample_weight: Any
    ) -> tuple[Ints, Floats] | None:
        """Fit. Return the labeled rows and their supervised features, if there are any."""
        (frame, has_names), classes = to_frame(X), encode_classes(y)
        self._fit_columns(frame, has_names, is_supervised=classes is not None)
        fitted = None
        if classes is not None and (
            (candidates := self._find_candidates(frame))
            or any(column.is_hashed for column in self.columns_)
        ):
            check_consistent_length(frame, y, groups)
            check_row_order(X=X, y=y, groups=groups, sample_weight=sample_weight)
            fitted = self._fit_supervised(frame, classes, candidates, groups, sample_weight)
        self.references_ = fit_references(self, frame)
        self.distributions_ = fit_distributions(frame, self.columns_)
        return fitted

    def _find_candidates(self, frame: pd.DataFrame) -> list[int]:
        """Return the indices of the integer and id columns that may be categories."""
        columns = self.columns_
        declared = self._resolve_kinds([column.name for column in columns])
        candidates = find_code_candidates(frame, columns, self.max_levels)
        return candidates + [i for i in find_repeating_ids(frame, columns) if i not in declared]

    def _fit_supervised(
        self,
        frame: pd.DataFrame,
        classes: tuple[Ints, list[str]],
        candidates: list[int],
        groups: Any,
        sample_weight: Any,
    ) -> tuple[Ints, Floats] | None:
        """Learn the features of the hashed columns, and of the `candidates` that are codes."""
        columns, (y_encoded, class_names) = self.columns_, classes
        weights = validate_sample_weight(sample_weight, len(frame))
        rows = np.flatnonzero((y_encoded >= 0) & (weights > 0))
        if not len(rows):
            raise ValueError("sample_weight is zero for every labeled row. Give a row a weight.")
        frame, y_encoded = frame.iloc[rows], y_encoded[rows]
        if groups is not None:
            groups = np.where((ids := encode_groups(groups)[rows]) < 0, np.nan, ids)
        group_ids = build_group_ids(frame, columns, y_encoded, groups, self.kinds or ())
        supervision = build_supervision(y_encoded, class_names, weights[rows], group_ids)
        for index in candidates:
            columns[index] = detect_codes(columns[index], frame.iloc[:, index], supervision)
        if not any(column.is_hashed for column in columns):
            return None
        roles, used = assign_roles(columns), {i: c for i, c in enumerate(columns) if c.used}
        levels = hash_columns(frame, used, roles.context)
        fit = fit_supervised_features(levels, roles, supervision)
        self.supervised_ = fit.model
        self.feature_names_out_ = np.append(self.feature_names_out_, np.array(fit.names, object))
        self.feature_sources_ = np.append(self.feature_sources_, np.array(fit.sources, object))
        return rows, fit.held_out

    def _fit_columns(self, frame: pd.DataFrame, has_names: bool, *, is_supervised: bool) -> Self:
        """Learn each column's type, scale and categories."""
        check_number("min_count", self.min_count, 1, integer=True)
        check_number("max_levels", self.max_levels, 1, integer=True)
        if frame.empty:
            raise ValueError(f"X is empty: its shape is {frame.shape}. Pass rows and columns.")
        names = [str(name) if has_names else f"x{name}" for name in frame.columns.tolist()]
        find_columns(names, names)  # raises on duplicate names
        columns, layout = infer_columns(
            frame,
            names,
            self._resolve_kinds(names),
            self.min_count,
            self.max_levels,
            has_names=has_names,
            is_supervised=is_supervised,
        )
        self.columns_, self.scaling_ = columns, layout.scaling
        self.category_offsets_ = layout.category_offsets
        self.feature_names_out_, self.feature_sources_ = layout.names, layout.sources
        self.n_features_in_ = len(names)
        self.supervised_ = None
        for name in ("feature_names_in_", "held_out_features_"):
            self.__dict__.pop(name, None)
        if has_names:
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def _match_columns(self, X: Table) -> tuple[pd.DataFrame, dict[int, Column]]:
        return match_columns(X, self.columns_, fitted_with_names=hasattr(self, "feature_names_in_"))

    def _hash_columns(self, X: Table) -> dict[str, Levels]:
        return hash_columns(
            *self._match_columns(X), self.supervised_.columns if self.supervised_ else ()
        )

    def _encode_unsupervised(self, X: Table) -> Floats:
        """Return the features, with zeros for the supervised ones, which come last."""
        frame, columns = self._match_columns(X)
        output = np.zeros((len(frame), len(self.feature_names_out_)))
        inputs, _ = stack_numeric_inputs(frame, columns)
        self.scaling_.write_features(inputs, output)
        for index, column in columns.items():
            if column.has_indicators:
                indicators = encode_categories(column, frame.iloc[:, index])
                start = self.category_offsets_[column.name]
                output[:, start : start + indicators.shape[1]] = indicators
        return output

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the feature names: `age`, `age (missing)`, `city=Paris`, `city (other)`, ..."""
        check_is_fitted(self)
        if input_features is None:
            return self.feature_names_out_.copy()
        if len(input_features) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        if not np.array_equal(input_features, getattr(self, "feature_names_in_", input_features)):
            raise ValueError("input_features is not equal to feature_names_in_.")
        new = {old.name: name for old, name in zip(self.columns_, input_features, strict=True)}
        pairs = zip(self.feature_sources_, self.feature_names_out_, strict=True)
        return np.array([f"{new[old]}{name.removeprefix(old)}" for old, name in pairs], object)

    @property
    def id_columns_(self) -> list[str]:
        """The names of the columns that identify rows."""
        return [column.name for column in self.columns_ if column.kind == "id"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _resolve_kinds(self, names: list[str]) -> dict[int, str]:
        """Validate `kinds`, and key it by column index."""
        kinds = self.kinds or {}
        for name, kind in kinds.items():
            check_choice(f"The kind of {name!r}", kind, KINDS)
        return dict(zip(find_columns(map(str, kinds), names), kinds.values(), strict=True))
