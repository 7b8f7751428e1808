"""A labeled table, read by a fitted model's schema and matched to its classes."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from marginkit.core.formatting import format_count, format_list
from marginkit.core.wrappers import take_rows
from marginkit.runtime.types import Ints
from marginkit.workflow.batches import BatchReader, get_schema
from marginkit.workflow.dataset import Dataset
from marginkit.workflow.diagnostics import Diagnostics
from marginkit.workflow.labels import find_label, get_labeled_mask
from marginkit.workflow.metadata import get_metadata
from marginkit.workflow.sources import (
    TableSource,
    convert_to_text,
    get_source_path,
    read_text_table,
)


def load_test_dataset(
    reader: BatchReader, table: TableSource, target: str, group: str | None
) -> Dataset:
    """Read the labeled rows by the model's schema."""
    model, metadata = reader.model, get_metadata(reader.model)
    required = [target, *filter(None, [group])]
    optional = [*metadata.id_columns, *filter(None, [metadata.group])]
    features, others = zip(*reader.read_batches(table, required, optional), strict=True)
    stack = np.concatenate if isinstance(features[0], np.ndarray) else pd.concat
    X = sparse.vstack(features, "csr") if sparse.issparse(features[0]) else stack(features)
    text = pd.concat(others).apply(convert_to_text)
    is_labeled = get_labeled_mask(text[target], reader.diagnostics)
    if not is_labeled.any():
        raise ValueError(f"No row has a {target!r} to score against. To label rows, use predict.")
    X, text = take_rows(np.flatnonzero(is_labeled), X, text)
    return Dataset(
        X=pd.DataFrame(X, text.index) if isinstance(X, np.ndarray) else X,
        y=_match_labels(text[target], model.classes_.tolist(), reader.diagnostics),
        ids=text.drop(columns=target),
        read_text=partial(read_text_table, table, reader.reading, text.index, keep_empty_rows=True),
        path=get_source_path(table),
        n_unlabeled=int((~is_labeled).sum()),
        diagnostics=reader.diagnostics,
        groups=text.get(group or metadata.group),
        kinds={column.name: column.kind for column in get_schema(model)},
    )


def _match_labels(y: pd.Series, classes: list[Any], diagnostics: Diagnostics) -> pd.Series:
    """Undo what a spreadsheet does to labels, such as TRUE for true or 1.0 for 1."""
    replacements = {}
    for label in y.unique():
        if (index := find_label(label, classes)) >= 0 and (name := str(classes[index])) != label:
            diagnostics.add("matched_label", f"The label {label!r} is read as the class {name!r}.")
            replacements[label] = name
    return y.replace(replacements)


def encode_test_labels(y: pd.Series, classes: list[Any], diagnostics: Diagnostics) -> Ints:
    """Return each label's index in `classes`, or -1 for a label that the model has not seen."""
    y_encoded = pd.Index([str(label) for label in classes]).get_indexer(y)
    unknown = y[y_encoded < 0]
    if len(unknown) > len(y) / 2:
        raise ValueError(
            f"{y.name!r} holds {format_list(unknown.unique())}, but the model's classes are "
            f"{format_list(classes)}. Spell the labels as in training, or name another `target`."
        )
    if len(unknown):
        diagnostics.add(
            "unknown_labels",
            f"The scores exclude {format_count(len(unknown), 'row')} labeled "
            f"{format_list(unknown.unique())}, which the model has not seen and cannot predict. "
            "Correct those labels, or train again with them.",
            "warning",
        )
    return np.asarray(y_encoded)
