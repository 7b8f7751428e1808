"""New tables, read in batches according to a fitted model's schema."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.utils import get_tags

from marginkit.core.wrappers import unwrap_classifier
from marginkit.inspection.encoded_model import get_encoder
from marginkit.runtime.types import Table
from marginkit.tables import (
    Column,
    Reading,
    detect_format,
    find_columns,
    load_table,
    stream_sparse,
    stream_table,
)
from marginkit.workflow.diagnostics import Diagnostics
from marginkit.workflow.metadata import get_metadata
from marginkit.workflow.sources import TableSource, assign_columns, get_source_path, normalize_frame
from marginkit.workflow.value_checks import ValueChecker

#: The features, and the other requested columns unparsed.
type Batch = tuple[Table, pd.DataFrame]


def get_schema(model: Any) -> list[Column]:
    """Return the columns that a model uses; none if it was fitted on an array."""
    names = getattr(model, "feature_names_in_", [])
    if len(names) and (encoder := get_encoder(model)):
        return [column for column in encoder.columns_ if column.used]
    return [Column(name, "number") for name in names]


@dataclass
class BatchReader:
    """Reads tables for one model, and collects the diagnostics."""

    model: Any
    reading: Reading
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    def __post_init__(self) -> None:
        if not hasattr(self.model, "classes_"):
            raise ValueError(
                f"`model` must be a fitted classifier, such as train_model(dataset).model or "
                f"load(path), not this {type(self.model).__name__}."
            )

    def read_batches(
        self, source: TableSource, required: Sequence[str], optional: Sequence[str]
    ) -> Iterator[Batch]:
        """Yield the features, with the `required` columns and the `optional` ones that exist."""
        names, path = list(dict.fromkeys([*optional, *required])), get_source_path(source)
        if columns := get_schema(self.model):
            batches = self._read_with_entity(source, columns, names)
        elif path and detect_format(path, self.reading) == "libsvm":
            batches = self._read_sparse(path)
        else:
            batches = self._read_by_position(source, names)
        for X, others in batches:
            if missing := [name for name in required if name not in others]:
                raise ValueError(
                    f"The table has no column named {missing[0]!r}. Add it, or correct the name."
                )
            yield X, others[[name for name in names if name in others]]

    def _read_with_entity(
        self, source: TableSource, columns: list[Column], names: list[str]
    ) -> Iterator[Batch]:
        """Add the id column of an `AutoClassifier`'s entity offsets, if the table has it."""
        offsets = getattr(unwrap_classifier(self.model), "entity_offsets_", None)
        ids = {*(offsets.columns if offsets else ())} - {column.name for column in columns}
        for X, others in self._read_by_name(source, columns, [*names, *ids.difference(names)]):
            yield assign_columns(X, {name: others[name] for name in ids if name in others}), others

    def _read_by_name(
        self, source: TableSource, columns: list[Column], names: list[str]
    ) -> Iterator[Batch]:
        features = [column.name for column in columns]
        checker = ValueChecker(get_encoder(self.model), columns, self.diagnostics)
        if (path := get_source_path(source)) is None:
            frame = normalize_frame(source)
            X = _select_columns(frame, features, required=True)
            checker.check_batch(X)
            yield X, _select_columns(frame, names, required=False)
            return
        metadata = get_metadata(self.model)
        stream = partial(
            stream_table,
            path,
            self.reading,
            text_columns=names,
            like=metadata.dialect,
            target=metadata.target,
        )
        unparsed = None
        if any(column.name in names and column.kind != "category" for column in columns):
            unparsed = stream(columns=[column._replace(kind="category") for column in columns])
        for frame in stream(columns=columns, on_note=partial(self.diagnostics.add, "file_dialect")):
            checker.check_batch(X := frame[features])
            yield X, next(unparsed) if unparsed else frame

    def _read_sparse(self, path: Path) -> Iterator[Batch]:
        first_index, n_read = get_metadata(self.model).first_index, 0
        accepts_sparse = get_tags(self.model).input_tags.sparse
        for X, labels in stream_sparse(path, self.reading, first_index + self.model.n_features_in_):
            index = pd.RangeIndex(n_read, n_read := n_read + len(labels))
            X = X[:, first_index:] if accepts_sparse else X[:, first_index:].toarray()
            yield X, pd.DataFrame({"target": labels}, index, dtype="str")

    def _read_by_position(self, source: TableSource, names: list[str]) -> Iterator[Batch]:
        if get_metadata(self.model).target:
            raise ValueError("The model was trained on a libsvm file. Pass a libsvm file too.")
        if path := get_source_path(source):
            frame, _, messages = load_table(
                path, self.reading, text_columns=names, keep_empty_rows=True
            )
            self.diagnostics.add_read_notes(messages)
        else:
            frame = normalize_frame(source)
        X = frame.drop(columns=names, errors="ignore")
        if X.shape[1] != self.model.n_features_in_:
            raise ValueError(
                f"The model was fitted on {self.model.n_features_in_} unnamed columns, but the "
                f"table has {X.shape[1]}. Pass only those columns, in the same order."
            )
        yield X if get_encoder(self.model) else X.to_numpy(), frame


def _select_columns(frame: pd.DataFrame, names: list[str], *, required: bool) -> pd.DataFrame:
    indices = find_columns(names, frame.columns.tolist(), required=required)
    matches = {name: index for name, index in zip(names, indices, strict=True) if index >= 0}
    return frame.iloc[:, list(matches.values())].set_axis(list(matches), axis=1)
