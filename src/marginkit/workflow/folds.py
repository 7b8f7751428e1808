"""The outer folds on which `train_model` tests a model."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from marginkit.core.entities import MAX_LEVEL_FRACTION
from marginkit.core.splits import (
    Fold,
    TooFewRowsError,
    encode_groups,
    join_groups,
    make_stratified_folds,
)
from marginkit.evaluation.cross_validation import (
    count_required_folds,
    get_test_indices,
    make_time_series_folds,
)
from marginkit.runtime.types import Ints
from marginkit.workflow.dataset import Dataset
from marginkit.workflow.diagnostics import Diagnostics

_DEFAULT_FOLDS = 5


class LevelFolds(NamedTuple):
    """Folds in which no level of `column` is both trained on and tested."""

    column: str
    folds: list[Fold]
    group_ids: Ints


def make_test_folds(
    dataset: Dataset, group_ids: Ints, n_folds: int | None, seed: int, diagnostics: Diagnostics
) -> tuple[list[Fold], str]:
    """Return the folds and their description. Unless `n_folds` is given, a subset may suffice."""
    y, times, groups = dataset.typed_labels, dataset.times, dataset.groups
    with diagnostics.capture_warnings():
        if times is not None:
            folds = make_time_series_folds(times, y, group_ids, n_folds or _DEFAULT_FOLDS)
            method = f"{len(folds)} periods of {times.name!r}, each by a model of earlier rows"
        else:
            try:
                folds = make_stratified_folds(group_ids, y, n_folds or _DEFAULT_FOLDS, seed)
            except TooFewRowsError as error:
                raise ValueError(f"{error} To train without a test, pass `folds=0`.") from error
            method = f"{len(folds)}-fold cross-validation"
    if (
        times is None
        and not (n_folds or dataset.review)  # every reviewed row must be tested
        and (n_required := count_required_folds(folds, y)) < len(folds)
    ):
        diagnostics.add(
            "partial_cross_validation",
            "The table is large, so only some folds are tested. `folds=5` tests every row.",
        )
        method = f"{n_required} of {len(folds)} folds of cross-validation"
        folds = folds[:n_required]
    grouped = (
        "near-duplicates"
        if dataset.dependence and dataset.dependence.n_near_duplicates
        else "duplicates"
    )
    grouped += "" if groups is None else f" and rows of one {groups.name!r}"
    return folds, f"{method}; {len(get_test_indices(folds)):,} rows; {grouped} stay together"


def make_unseen_level_folds(
    dataset: Dataset, group_ids: Ints, n_folds: int | None, seed: int
) -> LevelFolds | None:
    """Return folds that test new levels of the most predictive column that may be an entity."""
    # With `time`, the test rows have new levels as often as future rows will.
    if dataset.times is not None or dataset.dependence is None:
        return None
    y = dataset.typed_labels
    for name in dataset.dependence.ambiguous_columns:
        level_ids = encode_groups(dataset.X[name])
        # A placeholder such as "guest" is no level, and would fill a fold by itself.
        is_placeholder = np.bincount(level_ids + 1)[level_ids + 1] > MAX_LEVEL_FRACTION * len(y)
        joined_ids = join_groups(group_ids, np.where(is_placeholder, -1, level_ids))
        if joined_ids.max() == group_ids.max() or np.bincount(joined_ids).max() > len(y) / 2:
            continue
        with suppress(TooFewRowsError):
            folds = make_stratified_folds(
                joined_ids, y, n_folds or _DEFAULT_FOLDS, seed, quiet=True
            )
            if all(len(np.unique(y[fold.train])) > 1 for fold in folds):
                return LevelFolds(
                    name, folds[: n_folds or count_required_folds(folds, y)], joined_ids
                )
    return None
