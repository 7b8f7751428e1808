"""Chipclass at every point of a grid of thresholds, and the choice of that grid."""

from typing import NamedTuple

import numpy as np

from marginkit.graph.edges import compute_edge_lengths
from marginkit.graph.nodes import Nodes
from marginkit.graph.path import compute_threshold_path
from marginkit.graph.vote import (
    SupportEdges,
    build_support_edges,
    convert_to_logits,
    sum_grid_votes,
)
from marginkit.runtime.parallel import make_row_blocks
from marginkit.runtime.types import Floats, Ints

_MAX_BLOCK_VOTES = 2**21


class ThresholdGrid(NamedTuple):
    """Class c lies on axis ``axes[c]`` of the grid, and takes ascending thresholds ``hs[c]``."""

    hs: list[Floats]
    axes: Ints


class GridModel(NamedTuple):
    """The Chipclass models of all grid points, which share their support edges."""

    class_counts: Floats  # after filtering, of shape (*grid, n_classes)
    margins: Floats
    support: SupportEdges

    def sum_votes(self, X: Floats, gating: str, n_jobs: int | None) -> Floats:
        """Return votes of shape (*grid, n_rows, n_classes): the class counts if no edge votes."""
        votes = sum_grid_votes(self.support, X, self.class_counts.shape, gating, n_jobs)
        has_no_edges = ~votes[:, :, 0].any(axis=-1)
        votes[has_no_edges] = self.class_counts[has_no_edges, None]
        return votes

    def predict_average_logits(
        self, X: Floats, weights: Floats, gating: str, n_jobs: int | None
    ) -> Floats:
        """Return the logarithm of the grid points' probabilities, averaged with `weights`."""
        blocks = make_row_blocks(len(X), _MAX_BLOCK_VOTES // self.class_counts.size)
        votes = (self.sum_votes(X[rows], gating, n_jobs) for rows in blocks)
        return convert_to_logits(np.concatenate([average_proba(part, weights) for part in votes]))


def average_proba(votes: Floats, weights: Floats) -> Floats:
    """Return the sum over the grid of `weights` times each class's fraction of the votes."""
    factors = weights[..., None] / np.einsum("...c->...", votes)
    return np.asarray(np.einsum("ghr,ghrc->rc", factors, votes))


def select_thresholds(max_h: Floats, counts: Floats, n_thresholds: int) -> Floats:
    """Return ascending h for one class: 0, 1 and others that remove evenly spaced row counts."""
    is_removable = np.isfinite(max_h)
    steps, step_of_node = np.unique(max_h[is_removable].round(7), return_inverse=True)
    n_removed = np.cumsum(np.bincount(step_of_node, counts[is_removable]))
    candidates = (steps + np.r_[steps[1:], steps[-1:] + 0.1]) / 2  # each removes one more step
    selected = [0.0, 1.0]  # extended by farthest-point sampling on `n_removed`
    distances = np.minimum(n_removed, np.abs(n_removed - counts[max_h < 1].sum()))
    while len(selected) < n_thresholds and distances.max(initial=0) > 1e-9:
        farthest = distances.argmax()
        selected.append(candidates[farthest])
        distances = np.minimum(distances, np.abs(n_removed - n_removed[farthest]))
    # With too few candidates, pad evenly: a fold of the class may have other steps.
    padding = np.setdiff1d(np.linspace(0, 1.2, 2 * n_thresholds), selected)
    indices = np.linspace(0, len(padding) - 1, n_thresholds - len(selected)).astype(np.intp)
    return np.sort(np.concatenate([selected, padding[indices]]))


def fit_grid_model(
    nodes: Nodes, max_h: Floats, grid: ThresholdGrid, max_edges: int | None, n_jobs: int | None
) -> GridModel:
    """Find the support edges of every grid point, or a sample of about `max_edges` of them."""
    hs, axes = grid
    stops, sizes = np.zeros(len(max_h), np.intp), [1, 1]
    for class_index, thresholds in enumerate(hs):
        in_class = nodes.y_encoded == class_index
        stops[in_class] = np.searchsorted(thresholds, max_h[in_class], side="right")
        sizes[axes[class_index]] = len(thresholds)
    node_axes, shape = axes[nodes.y_encoded], (sizes[0], sizes[1])
    path = compute_threshold_path(nodes, node_axes, stops, shape, max_edges, n_jobs)
    edges, rectangles, inclusion_proba = path
    support = build_support_edges(nodes, edges, nodes.extent, rectangles, inclusion_proba)
    class_counts = np.empty((*shape, len(hs)))
    for class_index, axis in enumerate(axes):
        by_stop = np.bincount(
            stops, nodes.counts * (nodes.y_encoded == class_index), max(shape) + 1
        )
        kept = by_stop[::-1].cumsum()[::-1][1 : shape[axis] + 1]
        class_counts[..., class_index] = np.expand_dims(kept, 1 - axis)
    weights = nodes.counts[edges].prod(axis=1) / inclusion_proba
    lengths = compute_edge_lengths(nodes.X, *edges.T)
    total_lengths = _sum_over_rectangles(rectangles, lengths * weights, shape)
    with np.errstate(divide="ignore", invalid="ignore"):  # a sample can miss a grid point
        margins = total_lengths / _sum_over_rectangles(rectangles, weights, shape) / 2
    return GridModel(class_counts, margins, support)


def _sum_over_rectangles(rectangles: Ints, values: Floats, shape: tuple[int, int]) -> Floats:
    """Add each value to its rectangle, with a two-dimensional difference array."""
    differences = np.zeros((shape[0] + 1, shape[1] + 1))
    top, bottom, left, right = rectangles.T
    for *corner, sign in (top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1):
        np.add.at(differences, tuple(corner), sign * values)
    return differences.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]
