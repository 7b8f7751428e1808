"""The tree parameters that forests and boosting share."""

import math
from numbers import Integral
from typing import NamedTuple

from marginkit.core.validation import check_number


class TreeParams(NamedTuple):
    """By default, leaves hold class proportions, and a tree excludes its rows of weight zero.

    With `signed` there are two classes, every tree has all rows, and a leaf holds the weighted
    mean of the labels -1 and +1, with `l2_penalty` added to the denominator.
    """

    max_depth: int
    min_samples_leaf: int
    max_features: int  # columns evaluated per node
    random_splits: bool  # one random split per column, rather than the best
    signed: bool = False
    l2_penalty: float = 0.0


def resolve_max_features(max_features: float | str, n_columns: int) -> int:
    """Convert "sqrt", a fraction or a count into a number of columns."""
    if max_features == "sqrt":
        return round(math.sqrt(n_columns))
    if isinstance(max_features, Integral):
        check_number("max_features", max_features, 1, integer=True)
        return min(int(max_features), n_columns)
    check_number('max_features, unless "sqrt" or a count,', max_features, 0, 1, exclusive=True)
    return max(round(float(max_features) * n_columns), 1)
