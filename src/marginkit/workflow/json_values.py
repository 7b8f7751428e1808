"""Conversion of results to the types of JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def to_json_value(value: Any) -> Any:
    """Convert frames to lists of records, named tuples to dicts and missing values to None."""
    if isinstance(value, pd.DataFrame):
        return to_json_value(value.to_dict("records"))
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return to_json_value(value.tolist())
    if hasattr(value, "_asdict"):
        return to_json_value(value._asdict())
    if isinstance(value, Mapping | pd.Series):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bool | int | str):
        return value
    return None if pd.isna(value) else str(value)
