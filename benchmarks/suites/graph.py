"""The speed of `gabriel_graph`."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.harness import measure_seconds, publish_table
from benchmarks.peers import graphs
from benchmarks.protocol import load_table
from marginkit import TableEncoder, gabriel_graph


def make_gaussian(n_rows: int, n_columns: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(n_rows, n_columns))


@threadpool_limits.wrap(limits=1)
def measure_untuned_speed(data: Path) -> None:
    """Compare single-threaded CPU time on 2,000 rows of scored tables with 10 to 60 columns."""
    index = pd.read_csv(data / "index.csv").query("scored and rows > 5000 and features <= 60")
    graphs.count_edges_by_triple_loop(np.zeros((3, 3)))
    measure, ratios = partial(measure_seconds, budget=0.5, clock=time.process_time), []
    for name in index.drop_duplicates("family").name:
        X = TableEncoder().fit_transform(load_table(name, data)[0][:2000])
        if len(X) >= 1900 and 10 <= X.shape[1] <= 60:
            gabriel_graph(X, n_jobs=1)
            elapsed = measure(partial(gabriel_graph, X, n_jobs=1))
            product = measure(partial(graphs.compute_distance_matrix, X))
            distances = cdist(X, X, "sqeuclidean")
            loop = measure(partial(graphs.count_edges_by_triple_loop, distances), 1)
            ratios.append([elapsed / product, loop / elapsed])
    table = pd.DataFrame(ratios, columns=["ours / distance product", "triple loop / ours"])
    summary = table.agg([gmean, "min", "max"]).set_axis(["geometric mean", "minimum", "maximum"])
    publish_table("graph-untuned", summary.reset_index(names=f"{len(table)} tables"), 1)


def measure_peer_speed(data: Path) -> None:
    cases = [
        ("NumPy min-plus", graphs.build_by_min_plus, 2000, 16),
        ("SciPy's Delaunay alone", graphs.triangulate_delaunay, 200_000, 2),
        ("SciPy's Delaunay alone", graphs.triangulate_delaunay, 200_000, 3),
        ("libpysal", graphs.build_with_libpysal, 200_000, 2),
    ]
    graphs.build_with_libpysal(make_gaussian(100, 2))
    rows = []
    for name, build_graph, *shape in cases:
        X = make_gaussian(*shape)
        gabriel_graph(X)
        elapsed, peer_elapsed = (
            measure_seconds(partial(gabriel_graph, X), 5),
            measure_seconds(partial(build_graph, X)),
        )
        rows.append(
            [
                name,
                "{:,} x {}".format(*shape),
                1e3 * elapsed,
                1e3 * peer_elapsed,
                peer_elapsed / elapsed,
            ]
        )
    columns = ["peer", "Gaussian rows", "ours, ms", "peer, ms", "ratio"]
    publish_table(
        "graph-rivals",
        pd.DataFrame(rows, columns=columns),
        {"ratio": 1} | dict.fromkeys(columns[2:4], 0),
    )


def run(data: Path) -> None:
    measure_untuned_speed(data)
    measure_peer_speed(data)
