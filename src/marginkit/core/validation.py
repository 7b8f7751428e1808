"""Validation of estimator parameters."""

from collections.abc import Collection
from itertools import combinations
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise a ValueError unless the parameter `name` has one of the values in `choices`."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_number(
    name: str,
    value: Any,
    low: float = 0,
    high: float = np.inf,
    *,
    integer: bool = False,
    exclusive: bool = False,
) -> None:
    """Raise a ValueError unless `value` is finite and in [low, high]; `exclusive` omits `low`."""
    is_number = isinstance(value, Integral if integer else Real) and abs(value) != np.inf
    if not (is_number and low <= value <= high) or (exclusive and value == low):
        expected = "an integer" if integer else "a number"
        expected += f" above {low:g}" if exclusive else f" of at least {low:g}"
        expected += f" and at most {high:g}" if high < np.inf else ""
        raise ValueError(f"{name} must be {expected}, not {value!r}.")


def check_row_order(**tables: Any) -> None:
    """Raise a ValueError if two pandas arguments have the same index in a different order."""
    indexes = [(k, v.index) for k, v in tables.items() if isinstance(v, pd.Series | pd.DataFrame)]
    for (name, index), (other_name, other) in combinations(indexes, 2):
        if len(index) != len(other) or index.equals(other):
            continue
        codes, other_codes = index.append(other).factorize()[0].reshape(2, -1)
        is_moved = codes != other_codes
        if is_moved.any() and np.array_equal(np.sort(codes), np.sort(other_codes)):
            row = is_moved.argmax()
            raise ValueError(
                f"{name} and {other_name} have the same index in a different order: position {row} "
                f"is {index[row]} in {name} and {other[row]} in {other_name}. Pass "
                f"{other_name}.loc[{name}.index] to pair the rows by index, or "
                f"{other_name}.to_numpy() to pair them by position."
            )


def resolve_seed(random_state: Any) -> int:
    """Draw an integer seed from `random_state` without using NumPy's global generator."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(random_state).randint(2**31))
