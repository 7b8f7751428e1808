"""Drift: the columns of a new table whose distribution differs from that in training."""

from typing import Any

import pandas as pd

from marginkit.core.formatting import format_count, truncate_text
from marginkit.inspection.drift import DriftMonitor
from marginkit.inspection.encoded_model import get_encoder
from marginkit.tables import Reading
from marginkit.workflow.batches import BatchReader
from marginkit.workflow.diagnostics import Diagnostics, add_path_to_errors
from marginkit.workflow.sources import TableSource, get_source_path

_MAX_LISTED = 5


def detect_drift(model: Any, table: TableSource, **options: Any) -> pd.DataFrame:
    """Test each input column of a table against its distribution in training.

    Parameters
    ----------
    model : fitted classifier
        From `train_model`, or an `AutoClassifier`, or a pipeline that starts with `TableEncoder`.
    table : str, path or pandas.DataFrame
    **options
        How to read a file, as in `read_table`.

    Returns
    -------
    pandas.DataFrame
        One row for each column that the model uses. `effect_size` is the fraction of rows that
        moved, from 0 to 1. `p_value` is corrected for the number of columns. `drifted` needs a
        p-value of at most 0.05 and an effect size of at least 0.075. `change` describes
        a column that has drifted.
    """
    reader = BatchReader(model, Reading(**options))
    if not (monitor := make_drift_monitor(model)):
        raise ValueError(
            "This model stores no summary of its training columns. Retrain it on 10 or more rows "
            "of a dense table: with train_model, as an AutoClassifier, or after a TableEncoder."
        )
    with add_path_to_errors(get_source_path(table)):
        for X, _ in reader.read_batches(table, required=(), optional=()):
            monitor.add_batch(X)
    return monitor.test_columns()


def make_drift_monitor(model: Any) -> DriftMonitor | None:
    """Return a monitor for one table, if the model has summaries of its training columns."""
    encoder = get_encoder(model)
    training = getattr(encoder, "distributions_", None)
    return DriftMonitor(encoder, training) if encoder and training else None


def report_drift(monitor: DriftMonitor, diagnostics: Diagnostics) -> pd.DataFrame:
    """Return the frame of `detect_drift`, and add a warning that names the drifted columns."""
    drift = monitor.test_columns()
    if len(drifted := drift[drift["drifted"]].sort_values("effect_size", ascending=False)):
        items = [
            f"{truncate_text(name)!r} ({row['change']}; effect size {row['effect_size']:.2f})"
            for name, row in drifted[:_MAX_LISTED].iterrows()
        ]
        suffix = f" and {len(drifted) - _MAX_LISTED:,} more" if len(drifted) > _MAX_LISTED else ""
        diagnostics.add(
            "drift",
            f"{format_count(len(drifted), 'column')} drifted since training: {', '.join(items)}"
            f"{suffix}. Check how the table was made, and retrain if the change is real.",
            "warning",
        )
    return drift
