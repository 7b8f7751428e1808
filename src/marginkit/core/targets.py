"""Validation of a classification target, and the default positive class."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

MAX_CLASSES = 200
LARGE_CLASS_RATIO = 5  # a class with this many times the rows of another is far larger
_MIN_POSITIVE_ROWS = 10
_MAX_ORDINAL_CLASSES = 20  # up to this many decimal values, such as 0.5 and 1.0, are classes
_PLACEHOLDER_LABEL = re.compile(
    r"[-\u2013\u2014?_*]*|unk(nown)?|#?n[./]?a|nan|null|missing|undefined|unlabell?ed|tb[dc]"
    r"|not (known|available|applicable|recorded)|(grand |sub-?)?totals?"
)


def check_target(y: pd.Series) -> None:
    """Raise a ValueError if the target is constant, is continuous or has too many classes.

    >>> check_target(pd.Series(np.arange(400) / 7, name="price"))
    Traceback (most recent call last):
    ValueError: The target 'price' looks continuous: it has 400 distinct numbers in 400 rows. \
marginkit predicts classes, not quantities: bin it, or choose another target.
    """
    counts = y.value_counts()
    counts = counts[counts > 0]
    name, n_distinct = f"The target {y.name!r}", f"{len(counts):,}"
    if len(counts) < 2:
        description = f"only one value, {str(counts.index[0])!r}" if len(counts) else "no labels"
        raise ValueError(
            f"{name} has {description}, but classification needs two classes or more. "
            "Add rows of another class, or choose another target."
        )
    numbers = pd.to_numeric(counts.index.astype(str).str.replace(",", "."), errors="coerce")
    is_numeric = numbers.notna().mean() > 0.9
    has_decimals = (numbers.dropna() % 1 != 0).any()
    is_mostly_unique = len(counts) > len(y) / 2 and len(y) >= 10
    has_many_classes, exceeds_limit = len(counts) > _MAX_ORDINAL_CLASSES, len(counts) > MAX_CLASSES
    has_tiny_classes = has_many_classes and counts.median() < 5
    resembles_ids = is_mostly_unique or exceeds_limit
    if is_numeric and (resembles_ids or has_tiny_classes or (has_many_classes and has_decimals)):
        raise ValueError(
            f"{name} looks continuous: it has {n_distinct} distinct numbers in {len(y):,} rows. "
            "marginkit predicts classes, not quantities: bin it, or choose another target."
        )
    if resembles_ids:
        reason = f"the limit is {MAX_CLASSES} classes" if exceeds_limit else "few of them repeat"
        raise ValueError(
            f"{name} has {n_distinct} distinct values in {len(y):,} rows, and {reason}. "
            "Merge the rare ones, or choose another target."
        )


def get_rarest_class(classes: Sequence[Any], counts: Any) -> Any:
    """Return the class with the fewest rows. A tie goes to the last, such as 1 rather than 0."""
    return classes[len(classes) - 1 - int(np.argmin(counts[::-1]))]


def get_default_positive(classes: Sequence[Any], counts: Any) -> Any:
    """Return the rarest class, other than a spurious label beside two regular classes.

    A spurious label is a placeholder such as "unknown", or is far rarer and has under 10 rows.

    >>> get_default_positive(["No", "Yes", "unknown"], [700, 294, 6])
    'Yes'
    """
    counts = np.asarray(counts)
    is_small = LARGE_CLASS_RATIO * counts <= np.sort(counts)[-2:][0]
    is_spurious = is_small & (counts < _MIN_POSITIVE_ROWS)
    names = [str(label).strip(" .:()[]").casefold() for label in classes]
    is_placeholder = np.array([bool(_PLACEHOLDER_LABEL.fullmatch(name)) for name in names])
    if np.count_nonzero(~(is_spurious | is_placeholder)) >= 2 and "+" not in names:
        is_spurious |= is_placeholder
    return get_rarest_class(classes, np.where(is_spurious, np.inf, counts))
