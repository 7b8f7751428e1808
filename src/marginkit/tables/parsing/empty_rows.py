"""Setting aside the rows whose cells are all empty, and restoring them for prediction."""

import numpy as np
import pyarrow as pa

from marginkit.tables.blocks import Block


class EmptyRows:
    """The line numbers of the empty rows that were removed and are not yet restored."""

    def __init__(self, keep: bool) -> None:
        self._keep, self._line_numbers = keep, np.zeros(0, dtype=np.int64)

    def remove_from(self, block: Block) -> Block:
        """Return the rows that have a value. A blank line is a row only in a one-column table."""
        if not all(column.null_count for column in block.columns):
            return block
        is_valid = np.asarray(pa.concat_arrays(block.columns).is_valid())
        has_value = is_valid.reshape(-1, block.n_rows).any(axis=0)
        if self._keep:
            is_row = ~has_value & ((block.row_lengths > 1) | (len(block.columns) == 1))
            self._line_numbers = np.append(self._line_numbers, block.line_numbers[is_row])
        return block.filter_rows(has_value)

    def restore_to(self, block: Block) -> Block:
        """Insert the empty rows that precede the block's last row, if they are kept."""
        if not (n_empty := int(np.searchsorted(self._line_numbers, block.line_numbers[-1]))):
            return block
        line_numbers = np.append(block.line_numbers, self._line_numbers[:n_empty])
        self._line_numbers, order = self._line_numbers[n_empty:], line_numbers.argsort()
        indices = pa.array(order, mask=order >= block.n_rows)
        numbers = block.numeric_cells
        if numbers is not None:
            numbers = np.pad(numbers, [(0, n_empty), (0, 0)], constant_values=np.nan)[order]
        columns = [column.take(indices) for column in block.columns]
        return Block(columns, line_numbers[order], np.full(len(order), len(columns)), numbers)
