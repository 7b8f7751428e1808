"""Support edges, which join two classes, and the structural support vectors at their endpoints."""

from collections.abc import Iterator

import numpy as np

from marginkit.graph.nodes import Nodes, iter_node_edges
from marginkit.runtime.types import Bools, Ints


def find_support_edges(nodes: Nodes, n_jobs: int | None) -> Ints:
    """Return the edges between classes, as pairs of nodes."""
    return np.concatenate(list(_iter_support_edges(nodes, n_jobs)))


def find_support_vectors(nodes: Nodes, n_jobs: int | None) -> Bools:
    """Return a mask of the nodes with a neighbor of another class, without storing the edges."""
    is_support = np.zeros(len(nodes.y_encoded), dtype=bool)
    for edges in _iter_support_edges(nodes, n_jobs):
        is_support[edges] = True
    return is_support


def _iter_support_edges(nodes: Nodes, n_jobs: int | None) -> Iterator[Ints]:
    for edges in iter_node_edges(nodes, n_jobs):
        classes = nodes.y_encoded.take(edges)
        yield edges.compress(classes[:, 0] != classes[:, 1], axis=0)
