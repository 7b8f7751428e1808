"""Prediction: the labels, probabilities and explanations of a table's rows."""

import pickle
from collections.abc import Iterator, Sequence
from itertools import compress
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from marginkit.runtime.parallel import make_row_blocks
from marginkit.runtime.progress import track_progress
from marginkit.runtime.types import Floats, Table
from marginkit.tables import Reading, find_columns
from marginkit.workflow.batches import BatchReader
from marginkit.workflow.decisions import COST_KEYS, DecisionOptions, DecisionPolicy
from marginkit.workflow.diagnostics import add_path_to_errors
from marginkit.workflow.drift import make_drift_monitor, report_drift
from marginkit.workflow.metadata import get_metadata
from marginkit.workflow.sources import (
    TableSource,
    concat_columns,
    get_source_path,
    split_column_names,
)
lazy from marginkit.workflow.reasons import ReasonBuilder

BATCH_SIZE = 25_000

#: The features, the columns to copy, and the probabilities if the model has any.
type _ScoredBatch = tuple[Table, pd.DataFrame, Floats | None]


def predict_table(
    model: Any,
    table: TableSource,
    explain: bool = False,
    *,
    keep: Sequence[str] = (),
    examples: TableSource | None = None,
    target: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Predict each row of a table, as ``marginkit predict`` does.

    Parameters
    ----------
    model : fitted classifier
    table : str, path or pandas.DataFrame
    explain : bool, default=False
        Whether to add the input columns that count most for and against each prediction.
    keep : list of str, default=()
        Columns to copy to the output, in addition to the ids.
    examples : str, path or pandas.DataFrame, optional
        With `explain`: a labeled table, such as the training table, whose most similar rows with
        and without the predicted label are cited in `rows_for` and `rows_against`.
    target : str, optional
        The column of labels in `examples`. By default, the one used in training.
    top : int, optional
        Predict exactly this many rows positive: the most probable, and of tied rows the first.
    threshold : float, optional
        The lowest probability of a row that is predicted positive.
    positive, optimize, min_recall, min_precision, confidence, costs : optional
        Another objective for the threshold, as in `train_model`. Nothing is refitted. Beside `top`
        or `threshold`, `costs` only gives the expected cost.
    coverage : float, optional
        Add `prediction_set`, a list that holds the true label for this fraction of each class.
    **options
        How to read a file, as in `read_table`.

    Returns
    -------
    pandas.DataFrame
        The ids, `prediction` and `probability_<label>`, with the index of a frame that was passed.
        `attrs` has `diagnostics` and, where they apply, `threshold`, `operating_point`,
        `expected_cost` and `drift`.
    """
    decision_options = DecisionOptions.pop_from(options)
    predictor = TablePredictor(BatchReader(model, Reading(**options)), decision_options)
    # As a list, so that warnings point to the caller and not into `pd.concat`.
    batches = list(predictor.iter_predictions(table, explain, keep, examples, target))
    predictions = pd.concat(batches)
    predictions.attrs |= predictor.to_dict() | {"diagnostics": predictor.reader.diagnostics}
    return predictions.set_axis(table.index) if isinstance(table, pd.DataFrame) else predictions


class TablePredictor:
    """Predicts one table in batches, so that memory does not grow with a file."""

    def __init__(self, reader: BatchReader, options: DecisionOptions) -> None:
        self.reader, self.monitor = reader, make_drift_monitor(reader.model)
        with reader.diagnostics.capture_warnings():
            self.policy = DecisionPolicy(reader.model, options)
        self.expected_costs = np.zeros(len(COST_KEYS))
        self.drift: pd.DataFrame | None = None

    def iter_predictions(
        self,
        table: TableSource,
        explain: bool,
        keep: Sequence[str],
        examples: TableSource | None = None,
        target: str | None = None,
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows of `predict_table`, and then test the table for drift."""
        if examples is not None and not explain:
            raise ValueError("`examples` is used only with `explain`. Pass both, or neither.")
        reasons = ReasonBuilder(self.reader, examples, target) if explain else None
        with add_path_to_errors(get_source_path(table)):
            batches = self._score_batches(table, keep)
            if self.policy.options.top:
                batches = self._select_top(batches, keep_features=explain)
            for X, others, proba in batches:
                with self.reader.diagnostics.capture_warnings():
                    predictions = self._build_columns(X, proba, reasons)
                yield concat_columns(others, predictions.set_axis(others.index))
        if self.monitor:
            self.drift = report_drift(self.monitor, self.reader.diagnostics)

    def to_dict(self) -> dict[str, Any]:
        """Return the operating point, the expected cost and the drift of the predicted table."""
        fields = self.policy.to_dict()
        if self.policy.costs is not None:
            costs = self.expected_costs.tolist()
            fields["expected_cost"] = dict(zip(COST_KEYS, costs, strict=True))
        if self.drift is not None:  # as records, because pandas compares `attrs` with ==
            fields["drift"] = self.drift.reset_index().to_dict("records")
        return fields

    def _score_batches(self, table: TableSource, keep: Sequence[str]) -> Iterator[_ScoredBatch]:
        reader, model = self.reader, self.reader.model
        required = _resolve_kept_columns(model, table, keep)
        optional = get_metadata(model).id_columns
        batches = (
            (X[rows], others[rows])
            for X, others in reader.read_batches(table, required, optional)
            for rows in make_row_blocks(len(others), BATCH_SIZE)
        )
        description = f"Predicting batches of up to {BATCH_SIZE:,} rows"
        for X, others in track_progress(batches, description, 0):
            with reader.diagnostics.capture_warnings():
                proba = model.predict_proba(X) if hasattr(model, "predict_proba") else None
            if self.monitor:
                self.monitor.add_batch(X)
            yield X, others, proba

    def _select_top(
        self, batches: Iterator[_ScoredBatch], keep_features: bool
    ) -> Iterator[_ScoredBatch]:
        """Spool the batches to an unnamed file until the threshold is known, then yield them."""
        with TemporaryFile() as file:

            def spool_batches() -> Iterator[Any]:
                for X, others, proba in batches:
                    pickle.dump((X if keep_features else None, others, proba), file)
                    yield proba

            self.policy.select_top(spool_batches())
            size = file.tell()
            file.seek(0)
            while file.tell() < size:
                yield pickle.load(file)

    def _build_columns(
        self, X: Table, proba: Floats | None, reasons: ReasonBuilder | None
    ) -> pd.DataFrame:
        policy, model = self.policy, self.reader.model
        if proba is None:
            columns: dict[str, Any] = {"prediction": model.predict(X)}
        else:
            y_pred = policy.predict_indices(proba)
            columns = {"prediction": model.classes_[y_pred]}
            if policy.set_thresholds is not None:
                masks = policy.predict_sets(proba, y_pred).tolist()
                columns["prediction_set"] = [list(compress(policy.classes, m)) for m in masks]
            names = [f"probability_{label}" for label in model.classes_]
            columns |= dict(zip(names, proba.T, strict=True))
            if policy.costs is not None:
                self.expected_costs += policy.compute_costs(proba, y_pred)
        if reasons and len(columns["prediction"]):
            columns |= reasons.build_columns(X, columns["prediction"], proba)
        return pd.DataFrame(columns)


def _resolve_kept_columns(model: Any, table: TableSource, keep: Sequence[str]) -> list[str]:
    metadata = get_metadata(model)
    columns = metadata.dialect.names if metadata.dialect else ()
    if isinstance(table, pd.DataFrame):
        columns = tuple(map(str, table.columns))
    keep = split_column_names(keep, columns)
    indices = find_columns(keep, columns, required=False)
    return [
        name if index < 0 else columns[index] for name, index in zip(keep, indices, strict=True)
    ]
