"""Loading a `Dataset`: reading a labeled table, and giving each of its columns a role."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from marginkit.core.dependence import DetectedGroups, detect_groups
from marginkit.core.formatting import format_list
from marginkit.core.splits import build_split_groups
from marginkit.core.targets import check_target
from marginkit.inspection.leakage import find_leaky_columns
from marginkit.runtime.progress import track_progress
from marginkit.tables import (
    Column,
    FileDialect,
    Reading,
    TableEncoder,
    detect_format,
    load_table,
    read_sparse,
)
from marginkit.workflow.dataset import Dataset
from marginkit.workflow.diagnostics import Diagnostics, add_path_to_errors
from marginkit.workflow.grouping import (
    check_split_ids,
    detect_dependence,
    is_id_column,
    is_row_identifier,
    join_dependence,
    select_feature_ids,
    select_group_column,
    sort_column_names,
)
from marginkit.workflow.labels import get_labeled_mask, merge_label_spellings
from marginkit.workflow.review.answers import Workbooks
from marginkit.workflow.sources import (
    TableSource,
    assign_columns,
    convert_to_text,
    get_source_path,
    normalize_frame,
    read_text_table,
    resolve_column_names,
    split_column_names,
)


def load_dataset(
    source: TableSource,
    target: str,
    *,
    group: str | None = None,
    time: str | None = None,
    drop: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    independent_rows: bool = False,
    keep_sparse: bool = False,
    reviewed: Workbooks | None = None,
    **options: Any,
) -> Dataset:
    """Read a labeled table, validate its target and select the columns to learn from.

    Parameters
    ----------
    source : str, path or pandas.DataFrame
    target : str
        The column of labels. Rows without a label are excluded.
    group : str, optional
        A column whose equal values stay in one fold. By default, a detected entity column.
    time : str, optional
        A column of dates or numbers. Each test fold is then later than its training rows.
    drop : list of str, default=()
        Columns to exclude.
    kinds : dict, optional
        Column kinds that override the inferred ones, as in `TableEncoder`.
    independent_rows : bool, default=False
        Whether to skip the detection of near-duplicates and entity columns.
    keep_sparse : bool, default=False
        Whether a libsvm file stays sparse, which only the model "svm" accepts.
    reviewed : path or list of paths, optional
        Workbooks from `write_review`, whose answers replace the labels in `y`.
    **options
        How to read a file, as in `read_table`.

    Returns
    -------
    Dataset
        With `X`, `y`, `groups`, `times`, `ids` and `diagnostics`, which are also warnings.
    """
    path, reading = get_source_path(source), Reading(**options)
    diagnostics = Diagnostics(path=path)
    kinds, drop = kinds or {}, [drop] if isinstance(drop, str) else list(map(str, drop))
    with add_path_to_errors(path):
        if path and keep_sparse and detect_format(path, reading) == "libsvm":
            if not (drop or group or time or kinds or reviewed):
                return _load_sparse_dataset(path, target, reading, independent_rows)
            diagnostics.add(
                "dense_libsvm", "An option names a column, so the libsvm file is read as dense."
            )
        text_columns = [target, *filter(None, [group]), *drop, *split_column_names(drop)]
        file_kinds = {time: None, **kinds} if time else kinds  # Parquet may store dates as strings
        frame, dialect = _load_frame(source, reading, text_columns, file_kinds, diagnostics)
        drop = split_column_names(drop, frame.columns.tolist())
        target, group, time, *drop = resolve_column_names(frame, [target, group, time, *drop])
        kinds = dict(zip(resolve_column_names(frame, [*kinds]), kinds.values(), strict=True))
        excluded = _get_excluded_columns(target, group, time, drop)

        all_labels = convert_to_text(frame[target])
        is_labeled = get_labeled_mask(all_labels, diagnostics)
        frame, y = frame[is_labeled], merge_label_spellings(all_labels[is_labeled], diagnostics)
        check_target(y)

        candidates = frame.drop(columns=[target, *excluded])
        columns = _infer_columns(candidates, target, kinds)
        detected = DetectedGroups(np.arange(len(y)), np.arange(len(y)))
        if not independent_rows:
            detected = detect_dependence(frame[[*candidates, *{*drop}]], y, columns, kinds)
            if time and (entity := detected.entity_column) not in (None, group):
                # Later rows of known entities are a fair test of a forecast.
                check_split_ids(frame[[entity]], frame.get(group, y.index.to_series()), diagnostics)
                detected = detect_dependence(candidates, y, columns, list(candidates))
        if feature_ids := select_feature_ids(columns, detected):
            kinds |= dict.fromkeys(feature_ids, "category")
            columns = _infer_columns(candidates, target, kinds)
        _report_columns(columns, diagnostics)
        id_names, output_names = _select_id_columns(frame, columns, drop, group, kinds)
        ids = _load_ids(frame[output_names], path, reading, kinds)
        if not (group or time or independent_rows):
            group = select_group_column(ids[id_names], y, diagnostics)
        groups = frame[group] if group else None

        used_kinds = {column.name: column.kind for column in columns if column.used}
        X = frame[sort_column_names(used_kinds)]
        # As a dtype, a declared category also reaches the models that do not receive `kinds`.
        X = X.astype({name: "category" for name in X if kinds.get(name) == "category"})
        dependence = join_dependence(X, groups, detected, diagnostics)
        if groups is None and dependence.entity_column is not None:
            groups = frame[dependence.entity_column]
        check_split_ids(ids[id_names], pd.Series(dependence.groups, y.index), diagnostics)
        dataset = Dataset(
            X=X,
            y=y,
            read_text=partial(read_text_table, source, reading, y.index),
            ids=ids,
            path=path,
            n_unlabeled=len(all_labels) - len(y),
            diagnostics=diagnostics,
            groups=groups,
            dependence=dependence,
            times=_validate_times(frame[time]) if time else None,
            kinds=used_kinds,
            excluded_columns=excluded | {c.name: c.reason for c in columns if not c.used},
            leaky_columns=_check_leakage(X, y, dependence.groups, diagnostics),
            dialect=dialect,
            has_boolean_labels=pd.api.types.infer_dtype(frame[target]) == "boolean",
        )
    return dataset.apply_review(reviewed)


def _load_frame(
    source: TableSource,
    reading: Reading,
    text_columns: list[str],
    kinds: Mapping[str, str | None],
    diagnostics: Diagnostics,
) -> tuple[pd.DataFrame, FileDialect | None]:
    if (path := get_source_path(source)) is None:
        return normalize_frame(source), None
    ((frame, dialect, messages),) = (
        load_table(path, reading, text_columns=text_columns, kinds=kinds)
        for _ in track_progress([path], f"Reading {path.name}", 1)
    )
    diagnostics.add_read_notes(messages)
    return frame, dialect


def _load_sparse_dataset(
    path: Path, target: str, reading: Reading, independent_rows: bool
) -> Dataset:
    if target != "target":
        raise ValueError(f"A libsvm file has no column {target!r}. Pass `target='target'`.")
    X, labels = read_sparse(path, reading)
    first_index = int(0 not in X.indices)  # most files number their columns from 1
    y, diagnostics = pd.Series(labels, name=target, dtype="str"), Diagnostics()
    y = merge_label_spellings(y[get_labeled_mask(y, diagnostics)], diagnostics)
    check_target(y)
    X = X[y.index][:, first_index:]
    detected = detect_groups(X, y, np.arange(len(y)) if independent_rows else None, warn=False)
    return Dataset(
        X=X,
        dependence=join_dependence(X, None, detected._replace(ambiguous_columns=()), diagnostics),
        y=y,
        ids=pd.DataFrame(index=y.index),
        read_text=partial(read_text_table, path, reading, y.index),
        path=path,
        n_unlabeled=len(labels) - len(y),
        diagnostics=diagnostics,
        first_index=first_index,
    )


def _get_excluded_columns(
    target: str, group: str | None, time: str | None, drop: list[str]
) -> dict[str, str]:
    """Return the reason for excluding each column that an option names."""
    if target in (group, time, *drop):
        raise ValueError(f"{target!r} is the target, so `group`, `time` and `drop` cannot name it.")
    if time and time in (group, *drop):
        raise ValueError(f"`time` names {time!r}, so `group` and `drop` cannot name it too.")
    reasons: dict[Any, str] = dict.fromkeys(drop, "it is dropped")
    reasons |= {group: "it is the group", time: "it is the time"}
    return {name: reason for name, reason in reasons.items() if name is not None}


def _infer_columns(X: pd.DataFrame, target: str, kinds: Mapping[str, str]) -> list[Column]:
    if X.columns.empty:
        raise ValueError(f"No column is left to predict {target!r} from. Add or keep one.")
    columns = (
        TableEncoder({name: kinds[name] for name in kinds if name in X}).fit_columns(X).columns_
    )
    if not any(column.used for column in columns):
        raise ValueError(f"No usable column but {target!r} varies. Add a column that does.")
    return columns


def _report_columns(columns: list[Column], diagnostics: Diagnostics) -> None:
    """Report the columns that are excluded or converted."""
    names_by_reason = defaultdict(list)
    for column in columns:
        if column.reason:
            names_by_reason[column.used, column.reason].append(column.name)
    for (is_used, reason), names in names_by_reason.items():
        action = "Treating as categorical" if is_used else "Excluding"
        diagnostics.add(
            "categorical_column" if is_used else "excluded_column",
            f"{action} {format_list(names)}: {'in each case ' if len(names) > 1 else ''}{reason}.",
        )


def _select_id_columns(
    frame: pd.DataFrame,
    columns: list[Column],
    drop: list[str],
    group: str | None,
    kinds: Mapping[str, str],
) -> tuple[list[str], list[str]]:
    """Return the ids that may define groups, and all columns that identify rows in the output."""
    id_names = [column.name for column in columns if column.kind == "id"]
    id_names += [name for name in dict.fromkeys(drop) if is_id_column(frame[name], kinds.get(name))]
    output_names = {*id_names, group, *(name for name in drop if is_row_identifier(frame[name]))}
    return id_names, [name for name in frame if name in output_names]


def _load_ids(
    ids: pd.DataFrame, path: Path | None, reading: Reading, kinds: Mapping[str, str]
) -> pd.DataFrame:
    """Return the ids as text. Those that were parsed as floats or dates are read again."""
    if path and (parsed := [name for name in ids if ids[name].dtype.kind not in "Oiu"]):
        text = load_table(path, reading, text_columns=parsed, kinds=kinds).frame
        ids = assign_columns(ids, {name: text[name] for name in parsed})
    return assign_columns(ids, {name: convert_to_text(ids[name]) for name in ids})


def _check_leakage(
    X: pd.DataFrame, y: pd.Series, groups: Any, diagnostics: Diagnostics
) -> list[str]:
    """Return the columns that leak the target, and warn of them."""
    names = find_leaky_columns(X, pd.factorize(y, sort=True)[0], build_split_groups(X, groups))
    if names:
        diagnostics.add(
            "target_leakage",
            f"{format_list(names)} {'alone predicts' if len(names) == 1 else 'each predict'} "
            f"{y.name!r} almost perfectly. A column that is filled in after the outcome inflates "
            "the scores and hides wrong labels. If that is the case, exclude it with `drop`.",
            "warning",
        )
    return names


def _validate_times(column: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(column) == "date":  # `datetime.date` objects, as from a database
        column = pd.to_datetime(column)
    if column.dtype.kind not in "iufmM":
        raise ValueError(
            f"`time` needs dates or numbers, but {column.name!r} has values such as "
            f"{format_list(column.dropna().unique()[:3])}. Write dates as 2024-03-31 in a file, "
            "or convert a frame's column with pandas.to_datetime."
        )
    if column.isna().any():
        row = column.index[column.isna()][0] + 1
        raise ValueError(f"Data row {row} has no {column.name!r}. `time` needs it in every row.")
    return column
