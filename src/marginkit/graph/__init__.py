"""The Gabriel graph, the quality of rows in it, and its support edges. Arrays only."""

from marginkit.graph.adjacency import gabriel_graph

__all__ = ["gabriel_graph"]
