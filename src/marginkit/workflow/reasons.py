"""Explanations as output columns: the strongest reasons for and against each prediction."""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from marginkit.core.formatting import truncate_text
from marginkit.core.wrappers import unwrap_classifier
from marginkit.inspection.encoded_model import EncodedModel
from marginkit.inspection.explanation import (
    MAX_EXPLAINED_COLUMNS,
    ColumnExplainer,
    compute_linear_contributions,
)
from marginkit.runtime.types import Array, Floats, Ints, Table
from marginkit.tables import normalize_category
from marginkit.tables.encoding.references import compute_reference_rows, select_sample_rows
from marginkit.workflow.batches import BatchReader
from marginkit.workflow.examples import cite_rows, get_gabriel_model, load_examples
from marginkit.workflow.metadata import get_metadata
from marginkit.workflow.sources import TableSource

_MAX_REASONS = 3
_MAX_WORDS = 3
_MIN_RELATIVE_WORD_SCORE = 0.2  # of a text's largest
_MIN_RELATIVE_CONTRIBUTION = 0.02  # of a row's largest contribution
_SIGNS = {"reasons_for": 1, "reasons_against": -1}


class Reason(NamedTuple):
    """An input column, its value, and its contribution to the log-odds of the prediction."""

    column: str
    value: str
    weight: float
    words: tuple[str, ...] = ()  # of a text: those that count most in the direction of `weight`

    def __str__(self) -> str:
        if self.words:
            return f"{self.column} contains {', '.join(self.words)}"
        return f"{self.column} = {self.value}" if self.value else f"{self.column} is blank"


class ReasonBuilder:
    """Explains one model's predictions, batch by batch. `examples` is a labeled table to cite."""

    def __init__(
        self, reader: BatchReader, examples: TableSource | None = None, target: str | None = None
    ) -> None:
        self._model, self._metadata = reader.model, get_metadata(reader.model)
        self._explainer: ColumnExplainer | None = None
        self._examples = None
        if examples is not None:
            self._examples = load_examples(reader, self._encoded, examples, target)

    @cached_property
    def _encoded(self) -> EncodedModel:
        return EncodedModel(self._model)

    def build_columns(self, X: Table, labels: Array, proba: Floats | None) -> dict[str, list[Any]]:
        """Return `reasons_for` and `reasons_against`, and any rows that are cited."""
        class_indices = pd.Index(self._model.classes_).get_indexer(labels)
        if sparse.issparse(X):
            return self._build_sparse_columns(X, class_indices)
        model, frame = self._encoded, pd.DataFrame(X)
        features = model.encode(X)
        self._explainer = self._explainer or self._build_explainer(frame)
        contributions, is_stable = self._explainer.explain(
            features, class_indices, _MAX_REASONS, proba
        )
        output, is_named = {}, hasattr(self._model, "feature_names_in_")
        word_scores = self._score_words(X, class_indices)
        if is_named:  # an entity's id column is optional
            is_stable &= np.isin(model.columns, frame.columns)
        all_rows, all_columns = np.nonzero(is_stable)
        all_weights = contributions[is_stable]
        for name, selected in _select_reasons(all_rows, all_weights).items():
            rows, columns = all_rows[selected], all_columns[selected]
            values, words = np.empty((2, len(rows)), dtype=object)
            words.fill(())
            for index, positions in pd.Series(columns).groupby(columns).indices.items():
                column = frame[model.columns[index]] if is_named else frame.iloc[:, index]
                values[positions] = _format_values(column.iloc[rows[positions]])
                if (scores := word_scores.get(model.columns[index])) is not None:
                    words[positions] = _select_words(_SIGNS[name] * scores, rows[positions])
            names = np.array(model.columns, dtype=object)[columns]
            output[name] = _group_reasons(
                rows, (names, values, all_weights[selected], words), len(frame)
            )
        return output | cite_rows(model, self._examples, features, class_indices)

    def _score_words(self, X: Table, class_indices: Ints) -> dict[str, pd.Series]:
        """Return, for each text column, each word's score for its row's class."""
        encoder, n_classes, result = self._encoded.encoder, len(self._encoded.classes), {}
        for column in encoder.columns_ if encoder else ():
            if encoder and column.kind == "text" and column.used:
                frame = encoder.explain_words(X, column.name)
                scores = frame.to_numpy()
                scores = np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores
                if scores.shape[1] == n_classes:  # many classes share scores, which no word maps to
                    indices = class_indices[frame.index.get_level_values("row")]
                    selected = scores[np.arange(len(scores)), indices] - scores.mean(axis=1)
                    result[column.name] = pd.Series(selected, frame.index)
        return result

    def _build_sparse_columns(self, X: Table, class_indices: Ints) -> dict[str, list[Any]]:
        classifier, n_rows, output = unwrap_classifier(self._model), X.shape[0], {}
        if not hasattr(classifier, "coef_"):
            raise ValueError("Only a linear model can explain sparse rows. Omit `explain`.")
        entries = compute_linear_contributions(classifier, X, class_indices).tocoo()
        for name, selected in _select_reasons(entries.row, entries.data).items():
            names = np.char.add(
                "x", (entries.col[selected] + self._metadata.first_index).astype(str)
            )
            values = _format_values(pd.Series(X.data[selected]))
            output[name] = _group_reasons(
                entries.row[selected], (names, values, entries.data[selected]), n_rows
            )
        return output

    def _build_explainer(self, X: pd.DataFrame) -> ColumnExplainer:
        """Use the stored reference rows; without any, `examples` or the values of format 1."""
        model, summary = self._encoded, self._metadata.column_summary
        references = model.reference_rows
        names = summary.importances.index[:MAX_EXPLAINED_COLUMNS] if summary else model.columns
        if references is None and self._examples is not None:
            sample = self._examples.features[select_sample_rows(len(self._examples.features))]
            references = compute_reference_rows(sample, model.sources)
        elif references is None and summary and summary.reference_values:
            names = list(summary.reference_values)
            quantiles = pd.DataFrame(summary.reference_values)
            rows = X.iloc[[0] * len(quantiles)].reset_index(drop=True)
            rows[names] = quantiles
            references = model.encode(rows) * np.isin(model.sources, names)
        elif references is None and (gabriel := get_gabriel_model(self._model)):
            references = gabriel.ensemble_.scaler.reference_values[None]
        elif references is None:
            raise ValueError(
                f"This {type(unwrap_classifier(self._model)).__name__} has no reference values for "
                "`explain`. Pass its training table as `examples`, or fit it after a TableEncoder."
            )
        return ColumnExplainer(model, references, pd.Index(model.columns).get_indexer(names))


def _select_reasons(rows: Ints, weights: Floats) -> dict[str, Ints]:
    """Return the indices of each row's strongest weights of each sign, by row and strength."""
    return {
        name: _select_largest(rows, sign * weights, _MAX_REASONS, _MIN_RELATIVE_CONTRIBUTION)
        for name, sign in _SIGNS.items()
    }


def _select_largest(rows: Ints, weights: Floats, count: int, min_fraction: float) -> Ints:
    """Select up to `count` weights per row, above `min_fraction` of its largest magnitude."""
    largest = np.zeros(rows.max(initial=0) + 1)
    np.maximum.at(largest, rows, np.abs(weights))
    indices = np.flatnonzero(weights > min_fraction * largest[rows])
    indices = indices[np.lexsort((-weights[indices], rows[indices]))]
    ranks = np.arange(len(indices)) - rows[indices].searchsorted(rows[indices])
    return np.asarray(indices[ranks < count])


def _select_words(scores: pd.Series, rows: Ints) -> Array:
    """Return a tuple of the highest-scoring words for each of `rows`."""
    word_rows, words = (scores.index.get_level_values(n).to_numpy() for n in ("row", "word"))
    selected = _select_largest(word_rows, scores.to_numpy(), _MAX_WORDS, _MIN_RELATIVE_WORD_SCORE)
    starts, stops = (word_rows[selected].searchsorted(rows, side) for side in ("left", "right"))
    selected_words = tuple(words[selected])
    return np.fromiter(
        map(selected_words.__getitem__, map(slice, starts, stops, strict=True)), object, len(rows)
    )


def _group_reasons(rows: Ints, fields: tuple[Array, ...], n_rows: int) -> list[list[Reason]]:
    """Return a list of reasons for each row, from an array per field. `rows` is sorted."""
    names, values, weights, *words = fields
    scales = 10.0 ** (3 - np.floor(np.log10(np.abs(weights))))  # 4 significant digits
    rounded = np.rint(weights * scales) / scales
    lists = (array.tolist() for array in (names, values, rounded, *words))
    reasons = list(map(Reason, *lists, strict=True))
    offsets = rows.searchsorted(np.arange(n_rows + 1)).tolist()
    return [reasons[start:stop] for start, stop in pairwise(offsets)]


def _format_values(column: pd.Series) -> Array:
    """Return each value as short text, which is empty for a missing value."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype.kind == "f":  # 8.4, not 8.399999999999999
        column = column.mask(column.abs().between(1e-3, 1e5), column.round(10))
    if column.dtype.kind in "iuf":
        return np.asarray(pa.array(column).cast(pa.string()).fill_null(""), dtype=object)
    try:
        indices, distinct = column.factorize()
    except TypeError, pa.ArrowNotImplementedError:  # unhashable values, such as lists
        indices, distinct = column.map(str, na_action="ignore").factorize()
    texts = [
        str(value).removesuffix(" 00:00:00")
        if isinstance(value, pd.Timestamp)
        else truncate_text(normalize_category(value))
        for value in distinct.tolist()
    ]
    return np.asarray(np.array([*texts, ""], dtype=object)[indices])
