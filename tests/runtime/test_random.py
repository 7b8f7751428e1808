from collections import Counter

import numba
import numpy as np
from scipy import stats

from marginkit.runtime.random import shuffle_in_place


@numba.njit
def shuffle_rows(rows):
    key = 0
    for row in rows:
        key = shuffle_in_place(row, key)


def test_all_permutations_are_equally_likely():
    rows = np.tile(np.arange(4), (24_000, 1))
    shuffle_rows(rows)
    counts = Counter(map(tuple, rows.tolist()))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.001
