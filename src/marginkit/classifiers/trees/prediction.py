"""The array representation of trees, and prediction with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Bools, Floats, Ints

COLUMN, CHILD = 0, 1  # the fields of `Trees.links`
_VALUES_PER_BATCH = 40_000
_TRAVERSALS_PER_TASK = 200_000


class Trees(NamedTuple):
    """Concatenated trees, as records that are indexed from each tree's root.

    A record with a positive child is a split: a row goes to that child if its value in `column`
    is at most `value`, and otherwise to the record after the child. Any other record is a leaf,
    which adds `value` to the output `column`, and continues in record ``-child`` unless that is 0.
    """

    roots: Ints  # (n_trees,) int64
    links: Ints  # (n_records, 2) int32: column and child
    values: Floats  # (n_records,)

    def get_slice(self, start: int, stop: int) -> Trees:
        """Return a view of the trees from `start` up to `stop`."""
        n_trees, n_records = len(self.roots), len(self.values)
        records = slice(*(self.roots[i] if i < n_trees else n_records for i in (start, stop)))
        roots = self.roots[start:stop] - records.start
        return Trees(roots, self.links[records], self.values[records])

    def sum_gains_by_column(self, gains: Floats, n_columns: int) -> Floats:
        """Sum `gains`, one per record, over the splits on each column."""
        is_split = self.links[:, CHILD] > 0
        sums = np.bincount(self.links[is_split, COLUMN], np.maximum(gains[is_split], 0), n_columns)
        return sums.astype(np.float64)


def join_trees(parts: Sequence[Trees]) -> Trees:
    """Concatenate sets of trees."""
    offsets = np.cumsum([0] + [len(part.values) for part in parts[:-1]])
    return Trees(
        np.concatenate([part.roots + offset for part, offset in zip(parts, offsets, strict=True)]),
        np.concatenate([part.links for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


def sum_leaves(
    trees: Trees, X: Floats, n_outputs: int, *, mask: Bools | None = None, n_jobs: int | None = 1
) -> Floats:
    """Sum the leaves that each row of `X` reaches, into an array of shape (n_rows, n_outputs).

    With `mask`, of shape (n_trees, n_rows), a tree contributes only to the rows marked true.
    """
    mask = np.empty((0, 0), dtype=bool) if mask is None else mask
    roots, links = as_c_contiguous(trees.roots, np.int64), as_c_contiguous(trees.links, np.int32)
    values = as_c_contiguous(trees.values)
    batch_size = min(max(_VALUES_PER_BATCH // X.shape[1], 128), 2048)

    def sum_block(block: slice) -> Floats:
        sums = np.zeros((block.stop - block.start, n_outputs))
        buffers = np.empty((3, batch_size), dtype=np.uint32)
        block_mask = np.ascontiguousarray(mask[:, block])
        _add_leaves(roots, links, values, X[block], block_mask, buffers, out=sums)
        return sums

    block_size = max(_TRAVERSALS_PER_TASK // (len(roots) + 1), batch_size)
    if len(X) <= block_size:
        return sum_block(slice(0, len(X)))
    blocks = make_row_blocks(len(X), block_size)
    return np.concatenate(list(parallel_map(sum_block, blocks, n_jobs)))


@exact_kernel
def _add_leaves(
    roots: Ints, links: Ints, values: Floats, X: Floats, mask: Bools, buffers: Ints, out: Floats
) -> None:
    """Move a batch of rows down one level at a time, so that consecutive loads are independent.

    A batch traverses every tree before the next batch is read, and so stays in the cache.
    Indices are unsigned, which removes Numba's check for negative ones.
    """
    selected_rows, active_rows, node_of_row = buffers[0], buffers[1], buffers[2]
    batch_size = buffers.shape[1]
    for start in range(0, len(X), batch_size):
        batch, sums = X[start : start + batch_size], out[start:]
        for tree in range(len(roots)):
            tree_links, tree_values = links[roots[tree] :], values[roots[tree] :]
            column, child = np.uintp(tree_links[0, COLUMN]), tree_links[0, CHILD]
            n_selected = n_active = 0
            for i in range(len(batch)):
                selected_rows[np.uintp(n_selected)] = i
                n_selected += len(mask) == 0 or mask[tree, np.uintp(start + i)]
            for i in range(n_selected):
                row = selected_rows[i]
                node = np.uintp(child + (batch[row, column] > tree_values[0]) if child > 0 else 0)
                node_of_row[row], active_rows[np.uintp(n_active)] = node, row
                n_active += tree_links[node, CHILD] > 0
            while n_active:
                n_remaining = 0
                for i in range(n_active):
                    row = active_rows[i]
                    node = np.uintp(node_of_row[row])
                    value = batch[row, np.uintp(tree_links[node, COLUMN])]
                    node = np.uintp(tree_links[node, CHILD] + (value > tree_values[node]))
                    node_of_row[row], active_rows[np.uintp(n_remaining)] = node, row
                    n_remaining += tree_links[node, CHILD] > 0
                n_active = n_remaining
            for i in range(n_selected):
                node = np.uintp(node_of_row[selected_rows[i]])
                while True:
                    sums[selected_rows[i], np.uintp(tree_links[node, COLUMN])] += tree_values[node]
                    if tree_links[node, CHILD] == 0:
                        break
                    node = np.uintp(-tree_links[node, CHILD])
