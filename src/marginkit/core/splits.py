"""Cross-validation folds that never separate duplicate rows or the rows of a group."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_consistent_length
lazy from scipy.sparse.csgraph import connected_components
lazy from sklearn.model_selection import check_cv

from marginkit.core.duplicates import get_duplicate_ids
from marginkit.runtime.types import Ints, Table


class Fold(NamedTuple):
    train: Ints
    test: Ints


class TooFewRowsError(ValueError):
    """The classes are too small to hold any rows out."""


class FewerFoldsWarning(UserWarning):
    """A class is too small for the requested number of folds."""


def encode_groups(groups: Any) -> Ints:
    """Return an integer id for each row's group, or -1 where the group is missing."""
    # Without dtype=object, a list's missing values would form one group named "nan".
    groups = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if groups.shape[1:] not in ((), (1,)):
        raise ValueError(f"groups must be one column, not of shape {groups.shape}. Combine them.")
    return np.asarray(pd.factorize(groups.ravel())[0])


def build_split_groups(X: Table, groups: Any = None) -> Ints:
    """Return an id per row. Rows linked by duplication or by `groups` share an id."""
    duplicate_ids = get_duplicate_ids(X)
    if groups is None:
        return duplicate_ids
    check_consistent_length(duplicate_ids, groups)
    return join_groups(duplicate_ids, encode_groups(groups))


def join_groups(ids: Ints, other_ids: Ints) -> Ints:
    """Return ids that link the rows which either argument links. In `other_ids`, -1 links none."""
    offset = ids.max() + 1
    pairs = np.column_stack([ids, offset + other_ids])[other_ids >= 0]
    return merge_linked_rows(pairs, offset + other_ids.max() + 1)[ids]


def merge_linked_rows(pairs: Ints, n_rows: int) -> Ints:
    """Return each row's connected component, given links of shape (n_links, 2)."""
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(n_rows, n_rows))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)


def make_folds(X: Table, y: Any, cv: Any = 5, groups: Any = None, seed: int = 0) -> list[Fold]:
    """Split the rows into folds that depend neither on their order nor on the classes' names.

    An integer `cv` gives stratified folds; fewer, with a warning, if a class is too small. A
    class with a single row or group stays in every training set. With a splitter or a list of
    splits, training rows that share a group with a test row, or duplicate one, are dropped.
    """
    group_ids = build_split_groups(X, groups)
    if isinstance(cv, int | np.integer):
        return make_stratified_folds(group_ids, y, int(cv), seed)
    splits = check_cv(cv, y, classifier=True).split(X, y, groups)
    rows = np.arange(len(group_ids))
    return [drop_overlapping_groups(rows[train], rows[test], group_ids) for train, test in splits]


def drop_overlapping_groups(train: Ints, test: Ints, group_ids: Ints) -> Fold:
    """Drop the training rows whose group id also occurs among the test rows."""
    return Fold(train[~np.isin(group_ids[train], group_ids[test])], test)


def make_stratified_folds(
    group_ids: Ints, y: Any, n_folds: int, seed: int = 0, *, quiet: bool = False
) -> list[Fold]:
    """Assign the groups to folds round-robin, class by class and in descending size.

    With `quiet`, a small class neither lowers the number of folds nor warns: some folds lack it.
    """
    if n_folds < 2:
        raise ValueError(f"`cv` must be 2 folds or more, not {n_folds}.")
    y_encoded, classes = pd.factorize(np.asarray(y))
    n_groups = group_ids.max() + 1
    group_class_pairs = np.unique(group_ids * len(classes) + y_encoded)
    pair_group, pair_class = np.divmod(group_class_pairs, len(classes))
    counts = np.bincount(pair_class)
    n_folds = n_folds if quiet else _limit_fold_count(n_folds, counts, classes.tolist())

    # A group's stratum is its rarest class. Ties between classes are broken by their group ids.
    rarity_ranks = np.argsort(np.lexsort((np.bincount(pair_class, np.sqrt(pair_group)), counts)))
    stratum = np.full(n_groups, len(classes))
    np.minimum.at(stratum, pair_group, rarity_ranks[pair_class])
    tie_breakers = np.random.default_rng(seed).permutation(n_groups)
    order = np.lexsort((tie_breakers, -np.bincount(group_ids), stratum))
    order = order[stratum[order] >= np.count_nonzero(counts == 1)]
    if len(order) < n_folds:
        raise TooFewRowsError(
            f"{n_folds} folds need at least {n_folds} distinct rows or groups to hold out, but "
            f"there are {len(order)}. Use fewer folds, or add rows or groups."
        )
    fold_of_group = np.full(n_groups, -1)
    fold_of_group[order] = np.arange(len(order)) % n_folds
    test_masks = (fold_of_group[group_ids] == fold for fold in range(n_folds))
    return [Fold(np.flatnonzero(~test), np.flatnonzero(test)) for test in test_masks]


def assign_stratified_folds(group_ids: Ints, y_encoded: Ints, n_folds: int) -> Ints:
    """Return each row's fold index. Groups are assigned round-robin within each class.

    A group counts for the class of its first row. Unlike `make_stratified_folds`, this assigns
    every group and never raises, so a fold may be empty or hold a whole class.
    """
    _, first_rows, group_indices = np.unique(group_ids, return_index=True, return_inverse=True)
    tie_breakers = np.random.default_rng(0).permutation(len(first_rows))
    order = np.lexsort((tie_breakers, y_encoded[first_rows]))
    return np.argsort(order)[group_indices] % n_folds


def _limit_fold_count(n_folds: int, counts: Ints, classes: list[Any]) -> int:
    testable = np.flatnonzero(counts > 1)
    if len(testable) < 2:
        raise TooFewRowsError(
            f"Class {classes[counts.argmin()]!r} has only {counts.min()} distinct row or group, "
            "and cross-validation needs 2 or more of two classes. Add rows of that class."
        )
    if singletons := [label for label, count in zip(classes, counts, strict=True) if count == 1]:
        message = f"Classes {singletons} have 1 distinct row or group each, so they are not tested."
        warnings.warn(message, FewerFoldsWarning, stacklevel=4)
    rarest = testable[counts[testable].argmin()]
    if counts[rarest] < n_folds:
        message = (
            f"Using {counts[rarest]} folds instead of {n_folds}: class {classes[rarest]!r} has "
            f"only {counts[rarest]} distinct rows or groups."
        )
        warnings.warn(message, FewerFoldsWarning, stacklevel=4)
    return min(n_folds, int(counts[rarest]))
