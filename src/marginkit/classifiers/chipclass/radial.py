"""Base class of the published classifiers with radial units at support-edge endpoints."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from marginkit.classifiers.chipclass.filter import FilteringEstimator, TrainingData
from marginkit.core.base import LogitClassifier
from marginkit.graph.edges import compute_edge_lengths
from marginkit.graph.nodes import Nodes
from marginkit.graph.rule import DUPLICATE_RTOL, get_scale_factor
from marginkit.graph.support import find_support_edges
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Floats, Ints


class SupportGraph(NamedTuple):
    """The filtered nodes, and their support edges."""

    nodes: Nodes
    edges: Ints
    lengths: Floats  # zero where the endpoints are duplicates


class RadialClassifier(LogitClassifier, FilteringEstimator):
    """Scores are a function of the distances to `centers_`."""

    centers_: Floats

    def _find_support(self, training: TrainingData) -> SupportGraph:
        nodes = training.nodes.take(self._fit_filter(training, self.h))
        edges = find_support_edges(nodes, self.n_jobs)
        lengths = compute_edge_lengths(nodes.X, *edges.T)
        lengths[lengths <= DUPLICATE_RTOL * training.nodes.extent] = 0
        return SupportGraph(nodes, edges, lengths)

    def _map_distances(self, function: Callable[[Floats], Floats], X: Floats, width: int) -> Floats:
        """Apply `function` to blocks of distances to `centers_`; it uses `width` values per row."""
        scale = get_scale_factor(self.centers_)
        centers = self.centers_ / scale

        def process_block(rows: slice) -> Floats:
            with np.errstate(over="ignore"):
                return function(np.minimum(cdist(X[rows] / scale, centers) * scale, 1e307))

        blocks = make_row_blocks(len(X), 2**16 // max(width, 1) + 1)
        return np.concatenate(list(parallel_map(process_block, blocks, self.n_jobs)))
