"""The nearest-neighbor vote of format-1 models. It stores training rows, so none is fitted now."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Floats

_BANDWIDTH_RANK = 20  # a query's bandwidth is the distance to its neighbor of this rank
_DECAY_RATE = 1.5
_MIXTURE_WEIGHTS = (0.125, 0.375, 0.375, 0.125)  # of kernels at 1, 2, 4 and 8 times that rate


class NeighborModel(NamedTuple):
    """Training rows that vote with a weight that decays with their Manhattan distance."""

    scales: Floats
    centers: Floats
    power: int
    class_weights: Floats  # (n_centers, n_classes): each row's weight, in its class's column

    def compute_scores(self, distances: Floats) -> Floats:
        """Return the square root of each class's vote fraction, which separates small ones."""
        fractions = np.zeros((len(distances), self.class_weights.shape[1]))
        for weight, kernel in _iter_kernels(distances):
            votes = kernel @ self.class_weights
            fractions += weight * votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-300)
        return np.sqrt(fractions)


def _iter_kernels(distances: Floats) -> Iterator[tuple[float, Floats]]:
    """Yield each mixture component's weight and kernel values, which are 1 at the nearest row."""
    rank = min(_BANDWIDTH_RANK, distances.shape[1] // 3)
    nearest = np.partition(distances, rank, axis=1)[:, : rank + 1]
    kernel = nearest.min(axis=1, keepdims=True) - distances
    kernel *= _DECAY_RATE / (nearest.max(axis=1, keepdims=True) + 0.01)
    np.exp(np.maximum(kernel, -40, out=kernel), out=kernel)  # the bound prevents underflow
    for weight in _MIXTURE_WEIGHTS:
        yield weight, kernel
        kernel *= kernel
