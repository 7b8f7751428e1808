"""Other ways to build a Gabriel graph, or part of one."""

import numba
import numpy as np
from scipy.spatial import Delaunay


def compute_distance_matrix(X):
    """Squared distances by one matrix product: a lower bound for any pairwise method."""
    norms = np.einsum("ij,ij->i", X, X)[:, None]
    ones = np.ones_like(norms)
    return np.hstack([-2 * X, norms, ones]) @ np.hstack([X, ones, norms]).T


@numba.njit
def count_edges_by_triple_loop(D):
    """Count edges with a serial compiled loop that exits at a pair's first blocker."""
    n_edges = 0
    for i in range(len(D)):
        for j in range(i + 1, len(D)):
            first, second = D[i], D[j]
            max_sum, max_distance = first[j] * (1 + 1e-9), first[j] * (1 - 1e-12)
            for k in range(len(D)):
                if first[k] + second[k] <= max_sum and max(first[k], second[k]) < max_distance:
                    break
            else:
                n_edges += 1
    return n_edges


def build_by_min_plus(X):
    """The row-by-row NumPy method of research code."""
    D = compute_distance_matrix(X)
    np.fill_diagonal(D, np.inf)
    return np.array([(row + D).min(axis=1) > row for row in D])


def triangulate_delaunay(X):
    return Delaunay(X)


def build_with_libpysal(X):
    from libpysal.graph import Graph

    return Graph.build_triangulation(X, method="gabriel")
