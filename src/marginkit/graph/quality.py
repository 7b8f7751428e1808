"""How well each node agrees with its neighbors, and the threshold up to which it is kept."""

from typing import NamedTuple

import numpy as np

from marginkit.graph.edges import compute_edge_lengths
from marginkit.graph.nodes import Nodes, iter_node_edges
from marginkit.graph.rule import TIE_RTOL
from marginkit.runtime.jit import exact_kernel
from marginkit.runtime.types import Bools, Floats, Ints


class Quality(NamedTuple):
    values: Floats  # Q: the fraction of a node's neighbors that have its label
    class_means: Floats  # theta: the mean of Q over each class
    max_h: Floats  # the filter keeps a node exactly when its class's h is at most this

    def get_keep_mask(self, h: Floats, y_encoded: Ints) -> Bools:
        """Return a mask of the nodes that the filter keeps under one `h` per class."""
        return h[y_encoded] <= self.max_h


class _NeighborSums(NamedTuple):
    same_class: Floats
    total: Floats
    min_decay: Floats  # the sums are relative to the nearest neighbor, so they never underflow


def measure_quality(
    nodes: Nodes, sigma: float | None, n_jobs: int | None, method: str = "auto"
) -> Quality:
    """Count each node's neighbors, weighted by a Gaussian of width `sigma` if there is one."""
    n_duplicates = np.maximum(nodes.counts - 1, 0)
    sums = _NeighborSums(n_duplicates, n_duplicates.copy(), np.where(n_duplicates > 0, 0, np.inf))
    for edges in iter_node_edges(nodes, n_jobs, method):
        decays = np.empty(0)
        if sigma is not None:
            decays = np.minimum(compute_edge_lengths(nodes.X, *edges.T) / sigma, 1e150) ** 2 / 2
        _add_neighbor_weights(edges, decays, nodes.y_encoded, nodes.counts, sums)
    values = np.divide(sums.same_class, sums.total, out=np.ones(len(nodes.X)), where=sums.total > 0)
    sizes = np.bincount(nodes.y_encoded, nodes.counts)
    means = np.bincount(nodes.y_encoded, nodes.counts * values) / np.where(sizes > 0, sizes, 1)
    class_maxima = np.zeros_like(means)
    np.maximum.at(class_maxima, nodes.y_encoded, values)
    is_removable = values < class_maxima[nodes.y_encoded] * (1 - TIE_RTOL)
    max_h = np.full_like(values, np.inf)
    np.divide((1 + TIE_RTOL) * values, means[nodes.y_encoded], out=max_h, where=is_removable)
    return Quality(values, means, max_h)


@exact_kernel
def _add_neighbor_weights(
    edges: Ints, decays: Floats, y_encoded: Ints, counts: Floats, sums: _NeighborSums
) -> None:
    """Add each endpoint to the other's sums, with weight ``exp(-decay)`` if `decays` has any."""
    same_class, total, min_decay = sums
    for edge in range(len(edges)):
        for end in range(2):
            node, other = np.uintp(edges[edge, end]), np.uintp(edges[edge, 1 - end])
            weight = counts[other]
            if len(decays):
                factor = np.exp(-abs(decays[edge] - min_decay[node]))
                if decays[edge] < min_decay[node]:
                    min_decay[node] = decays[edge]
                    same_class[node] *= factor
                    total[node] *= factor
                else:
                    weight *= factor
            total[node] += weight
            same_class[node] += weight * (y_encoded[node] == y_encoded[other])
