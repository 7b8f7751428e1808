"""The names and output indices of the features that need no labels."""

from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Array
from marginkit.tables.encoding.categories import get_indicator_names
from marginkit.tables.encoding.column_types import Column, format_kind_option
from marginkit.tables.encoding.conversion import get_input_suffixes
from marginkit.tables.encoding.scaling import InputStatistics, Scaling


class FeatureLayout(NamedTuple):
    names: Array
    sources: Array  # the name of each feature's input column
    scaling: Scaling
    category_offsets: dict[str, int]  # the index of each categorical column's first feature


def assign_features(
    columns: list[Column], statistics: InputStatistics, source_indices: list[int]
) -> FeatureLayout:
    """Give each feature its name and output index, in the order of the input columns."""
    is_varying, scale = (statistics.n_distinct > 1).tolist(), statistics.scale.copy()
    first_inputs = find_first_inputs(source_indices)
    names: list[str] = []
    sources: list[str] = []
    category_offsets: dict[str, int] = {}
    outputs: dict[int, int] = {}  # from input index to output index
    missing_outputs: dict[int, int] = {}
    for index, column in enumerate(columns):
        if column.has_indicators:
            category_offsets[column.name] = len(names)
            names += get_indicator_names(column)
        elif column.kind in ("number", "date"):
            first_input, suffixes = first_inputs[index], get_input_suffixes(column)
            if column.kind == "date":
                # In a distance, the cyclic parts together weigh as much as the time.
                cyclic = slice(first_input + 1, first_input + len(suffixes))
                scale[cyclic] *= max(sum(is_varying[cyclic]), 1) ** 0.5
            for input_index, suffix in enumerate(suffixes, first_input):
                if is_varying[input_index]:
                    outputs[input_index] = len(names)
                    names.append(column.name + suffix)
            if column.has_missing:
                missing_outputs[first_input] = len(names)
                names.append(f"{column.name} (missing)")
        sources += [column.name] * (len(names) - len(sources))
    if not (names or any(column.is_hashed for column in columns)):
        names = sources = [_get_placeholder_name(columns)]
    # `transform` stacks only the used columns, so their inputs are renumbered.
    renumbered = np.cumsum([columns[index].used for index in source_indices], dtype=np.intp) - 1
    selected = list(outputs)
    scaling = Scaling(
        input_indices=renumbered[selected],
        output_indices=np.array([*outputs.values()], dtype=np.intp),
        fill_values=statistics.fill_values[selected],
        center=statistics.center[selected],
        scale=scale[selected],
        missing_input_indices=renumbered[list(missing_outputs)],
        missing_output_indices=np.array([*missing_outputs.values()], dtype=np.intp),
        bounds=statistics.bounds[:, selected],
    )
    return FeatureLayout(
        np.array(names, object), np.array(sources, object), scaling, category_offsets
    )


def find_first_inputs(source_indices: list[int]) -> dict[int, int]:
    """Map each column index to the index of the column's first numeric input."""
    return {source: index for index, source in reversed(list(enumerate(source_indices)))}


def _get_placeholder_name(columns: list[Column]) -> str:
    """Name the all-zero feature of a table in which nothing varies, so that models still fit."""
    for column in columns:
        if column.kind in ("constant", "empty"):
            return column.name
    first = columns[0]
    raise ValueError(
        f"No column is left to learn from: {first.name!r} is dropped because {first.reason}. "
        f"To use it, pass {format_kind_option(first.name, 'category')}."
    )
