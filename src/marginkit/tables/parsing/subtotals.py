"""Detecting the subtotal rows inside a table, by their labels and by the sums that they hold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.runtime.types import Bools, Floats, Ints
from marginkit.tables.blocks import Block
from marginkit.tables.parsing.numbers import parse_numbers
from marginkit.tables.parsing.rows import DataProfile
from marginkit.tables.parsing.strings import ArrowArray

TOTAL = (
    r"(grand |sub[- ]?|sous-|zwischen)?(totals?|totale|totaal|totaux|sum|summe|suma|somme|soma"
    r"|gesamt\w*|ergebnis|итого?|всего|合计|合計|总计|小计|小計)( general| général)?:?"
)
_AFFIXED_TOTAL = rf"(?i)^{TOTAL}($|[ :(-])|[ (-]{TOTAL}\)?$"  # as in "North Total"
_MAX_COLUMNS = 12  # of each type that are examined
_MAX_GROUPS = 100  # that a subtotal of subtotals may span


class SubtotalDetector:
    """Finds the subtotals in the consecutive blocks of a table. An ambiguous row counts as data."""

    def __init__(self, profile: DataProfile, n_columns: int) -> None:
        typed = [index for index in profile.typed_indices if index < n_columns]
        populated = [i for i, cells in enumerate(profile.columns[:n_columns]) if any(cells)]
        self._typed = typed[-_MAX_COLUMNS:]
        self._untyped = [index for index in populated if index not in typed][:_MAX_COLUMNS]
        self._label_indices = sorted({*populated[:2], *self._untyped})
        self._is_typed = np.isin(self._label_indices, typed)
        self._patterns: set[bytes] = set()  # which cells of earlier subtotals were blank or labels

    def detect_subtotals(self, block: Block) -> Bools:
        """Return which rows are subtotals."""
        is_subtotal = np.zeros(block.n_rows, dtype=bool)
        if not self._typed or not self._label_indices:
            return is_subtotal
        labels = [block.columns[index] for index in self._label_indices]
        cells, shape = pa.concat_arrays(labels), (len(labels), block.n_rows)
        is_blank, is_label = np.asarray(cells.is_null()).reshape(shape), np.zeros(shape, dtype=bool)
        if _may_have_totals(cells):
            is_label = _match(cells, _AFFIXED_TOTAL).reshape(shape)
        is_labeled, signatures = is_label.any(axis=0), np.vstack([is_blank, is_label]).T
        if is_labeled.any():
            # No data row starts with such a label in a numeric column, or lacks what all have.
            is_exact = _match(cells, f"(?i)^{TOTAL}$").reshape(shape)
            is_required = ~is_blank[:, ~is_labeled].any(axis=1) & ~self._is_typed
            is_first = (~is_blank).cumsum(axis=0) == 1
            is_subtotal = (is_label & is_first)[self._is_typed].any(axis=0)
            if is_labeled.mean() < 0.5:
                is_subtotal |= is_exact.any(axis=0) & is_blank[is_required].any(axis=0)
            is_subtotal |= self._confirm_sums(block, is_labeled, signatures, min_terms=2)
        lacks_categories = 2 * is_blank[~self._is_typed].sum(axis=0) >= max(len(self._untyped), 1)
        if (lacks_categories & ~is_subtotal).any():
            candidates = lacks_categories | is_subtotal
            is_subtotal |= self._confirm_sums(block, candidates, signatures, min_terms=5)
        return np.asarray(is_subtotal)

    def _confirm_sums(
        self, block: Block, is_candidate: Bools, signatures: Bools, min_terms: int
    ) -> Bools:
        """Return the candidates that hold sums, if most do: a few could match by chance."""
        rows, is_sum = np.flatnonzero(is_candidate), np.zeros(block.n_rows, dtype=bool)
        if 2 * len(rows) > block.n_rows:
            return is_sum
        values = np.column_stack([convert_to_floats(block, index) for index in self._typed])
        n_terms = _count_summed_terms(values, rows)
        patterns = [pattern.tobytes() for pattern in signatures[rows]]
        if 3 * np.count_nonzero(n_terms) >= 2 * len(rows) and n_terms.max() >= min_terms:
            is_sum[rows] = n_terms > 0
        # The first group may have begun in the previous block.
        is_sum[rows[0]] |= patterns[0] in self._patterns
        if len(rows) > 1 and patterns[0] in self._patterns:
            is_sum[rows[1:]] |= n_terms[1:] > 0
        self._patterns.update(p for p, row in zip(patterns, rows, strict=True) if is_sum[row])
        return is_sum


def convert_to_floats(block: Block, index: int) -> Floats:
    """Return a column's numbers, and NaN for its other cells."""
    try:
        values = np.asarray(block.columns[index].cast(pa.float64()))
    except pa.ArrowInvalid:
        values = parse_numbers(block.columns[index]).values
    return np.where(np.isfinite(values), values, np.nan)


def _match(strings: ArrowArray, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(strings, pattern).fill_null(False))


def _may_have_totals(strings: ArrowArray) -> bool:
    """Search all strings at once, which is several times faster than matching each."""
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(strings)], strings.fill_null("")), " ")
    return bool(_match(text, f"(?i){TOTAL}")[0])


def _count_summed_terms(values: Floats, rows: Ints) -> Ints:
    """Return, for each of `rows`, how many nonzero numbers above it add up to its own, or 0.

    A sum starts after one of the earlier `rows`, or at the top. Half of a row's nonzero numbers
    must be sums, since the others may be averages.
    """
    terms = np.nan_to_num(values)
    totals = terms[rows]
    terms[rows] = 0
    starts = np.append(0, rows)
    sums = np.vstack([np.zeros_like(terms[:1]), terms.cumsum(axis=0)])[starts]
    counts = np.vstack([np.zeros_like(terms[:1], int), (terms != 0).cumsum(axis=0)])[starts]
    n_terms, ends = np.zeros(len(rows), dtype=np.int64), np.arange(1, len(starts))
    for n_groups in [*range(1, min(len(rows), _MAX_GROUPS)), len(rows)]:
        first = np.maximum(ends - n_groups, 0)
        matches = (totals != 0) & np.isclose(sums[ends] - sums[first], totals, rtol=1e-4, atol=0)
        is_sum = 2 * matches.sum(axis=1) >= np.count_nonzero(totals, axis=1)
        n_matched = (matches * (counts[ends] - counts[first])).sum(axis=1)
        n_terms = np.maximum(n_terms, is_sum * n_matched)
    return n_terms
