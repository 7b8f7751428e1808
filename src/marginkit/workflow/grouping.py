"""Which columns identify rows, and which rows stay together in cross-validation."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from marginkit.core.dependence import DetectedGroups, detect_groups
from marginkit.core.splits import build_split_groups, join_groups
from marginkit.tables import Column, detect_text_id
from marginkit.workflow.diagnostics import Diagnostics

_MIN_GROUPS_PER_CLASS = 5
_MAX_SPLIT_FRACTION = 0.05
_PERSON_NAME = re.compile(
    r"account|applicant|case|client|cust|emp|member|participant|passenger|patient|person"
    r"|respondent|student|subject|user|^\W*(uu|gu)?id$",
    re.IGNORECASE,
)


def is_row_identifier(column: pd.Series) -> bool:
    """Return whether the values are unique and look like neither text nor decimals."""
    text = column.astype("str")  # lists are unhashable
    return text.is_unique and not text.str.contains(r"[\s.,]").any()


def is_id_column(column: pd.Series, declared_kind: str | None) -> bool:
    """Return whether a dropped column is an id, whose rows still have to share a fold."""
    if declared_kind:
        return declared_kind == "id"
    counts = column.dropna().astype("str").value_counts()
    return bool(
        detect_text_id(str(column.name), list(counts.index), counts.to_numpy(), by_name=True)
    )


def select_group_column(ids: pd.DataFrame, y: pd.Series, diagnostics: Diagnostics) -> str | None:
    """Return the id column with the most repeated values, of those with enough groups."""
    n_repeated = ids.count() - ids.nunique()
    for name in sorted(ids.columns[n_repeated > 0], key=lambda name: (-n_repeated[name], name)):
        by_class = ids[name].groupby(y)
        if (by_class.nunique() >= np.minimum(by_class.count(), _MIN_GROUPS_PER_CLASS)).all():
            diagnostics.add(
                "grouped_by_id",
                f"{name!r} repeats, so its rows are held out together. To undo that, pass "
                f"`kinds={ {name: 'text'} }`.",
            )
            return str(name)
    return None


def detect_dependence(
    table: pd.DataFrame, y: pd.Series, columns: list[Column], declared: Collection[str]
) -> DetectedGroups:
    """Detect groups. Any column that is not `declared` can be the entity, even an unused one."""
    features = [column.name for column in columns if column.used]
    others = sorted(set(table) - {*features, *declared})
    unused = [name for name in others if table[name].astype("str").duplicated().any()]
    selected = table[[*sort_column_names(features), *unused]]
    # The order of numeric ids means nothing.
    selected = selected.astype(
        {c.name: "str" for c in columns if c.kind == "id" and c.name in unused}
    )
    return detect_groups(selected, y, exclude=declared, unused=unused, warn=False)


def sort_column_names(names: Collection[str]) -> list[str]:
    """Sort names, so that the folds do not depend on the order of the columns."""
    return sorted(names, key=lambda name: (name.casefold(), name))


def select_feature_ids(columns: list[Column], detected: DetectedGroups) -> list[str]:
    """Return the id columns that may be fair features, such as a product's but no patient's."""
    return [
        column.name
        for column in columns
        if column.kind == "id"
        and column.name in detected.ambiguous_columns
        and not _PERSON_NAME.search(column.name)
    ]


def join_dependence(
    X: pd.DataFrame, groups: pd.Series | None, detected: DetectedGroups, diagnostics: Diagnostics
) -> DetectedGroups:
    """Join the detected groups with `groups`, and report what the detection adds."""
    ambiguous_columns = tuple(name for name in detected.ambiguous_columns if name in X)
    detected = detected._replace(ambiguous_columns=ambiguous_columns)
    if groups is not None:
        given_ids = build_split_groups(X, groups)
        group_ids = join_groups(given_ids, detected.group_ids)
        max_size = max(len(X) / 2, int(np.bincount(given_ids).max()))
        is_chained = np.bincount(group_ids).max() > max_size
        if is_chained and detected.describe():
            diagnostics.add(
                "dependence_across_groups",
                f"Related rows occur in different groups of {groups.name!r}, and are not held out "
                "together, so the scores may not hold for unrelated rows.",
                "warning",
            )
        if is_chained or not detected.describe() or group_ids.max() == given_ids.max():
            return DetectedGroups(given_ids, given_ids, ambiguous_columns=ambiguous_columns)
        detected = detected._replace(group_ids=group_ids, groups=group_ids)
    if description := detected.describe():
        diagnostics.add(
            "dependent_rows", f"{description} To undo that, pass `independent_rows=True`."
        )
    return detected


def check_split_ids(ids: pd.DataFrame, groups: pd.Series, diagnostics: Diagnostics) -> None:
    """Warn of each id column whose repeated values can fall into different folds."""
    for name, column in ids.items():
        pairs = pd.DataFrame({"id": column, "group": groups})
        if pairs.dropna().drop_duplicates()["id"].duplicated().mean() > _MAX_SPLIT_FRACTION:
            diagnostics.add(
                "id_split_across_folds",
                f"{name!r} repeats, and its rows are not held out together, so the scores may not "
                f"hold for new ids. To test on new ids, pass `group={name!r}`.",
                "warning",
            )
