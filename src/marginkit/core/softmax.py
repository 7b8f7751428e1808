"""Softmax and log loss of logits of shape (n_classes, n_rows).

Classes come first because NumPy reduces slowly along a short last axis.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Array, Floats


class Softmax(NamedTuple):
    """Probabilities, with the shift and the divisor that normalized each row."""

    proba: Floats
    max_logits: Floats
    exp_sums: Floats

    @property
    def log_sum_exp(self) -> Floats:
        return np.asarray(self.max_logits + np.log(self.exp_sums))


def compute_softmax(logits: Floats, *, copy: bool = True) -> Softmax:
    """Return the softmax over axis 0. With `copy=False`, the probabilities overwrite `logits`.

    Logits of shape (1, n_rows) are binary log-odds: the other class has an implicit logit of 0.

    >>> compute_softmax(np.log([[1.0], [3.0]])).proba.round(2).tolist()
    [[0.25], [0.75]]
    """
    is_binary = len(logits) == 1
    max_logits = np.maximum(logits[0], 0) if is_binary else logits.max(axis=0)
    proba = np.subtract(logits, max_logits, out=None if copy else logits)
    np.exp(proba, out=proba)
    # Unlike `sum`, `reduce` adds the classes in the same order for every batch size.
    exp_sums = proba[0] + np.exp(-max_logits) if is_binary else reduce(np.add, proba)
    proba /= exp_sums
    return Softmax(proba, max_logits, exp_sums)


def compute_log_loss(logits: Floats, targets: Array, weights: Floats) -> tuple[float, Floats]:
    """Return the weighted sum of the rows' log losses, and the probabilities.

    `targets` holds one-hot or soft labels, and has the shape of `logits`.
    """
    softmax = compute_softmax(logits)
    losses = softmax.log_sum_exp - np.einsum("ki,ki->i", targets, logits)
    return float(weights @ losses), softmax.proba
