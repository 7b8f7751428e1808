"""Brute-force references for the graph, the filter and the vote, and generators of hard inputs."""

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.distance import cdist


def compute_reference_graph(X, ball="closed"):
    D = cdist(X, X, "sqeuclidean")
    adjacency = np.zeros(D.shape, dtype=bool)
    for i, to_first in enumerate(D):
        length = to_first[:, None]
        if ball == "closed":
            inside = to_first + D <= length * (1 + 1e-9)
            inside &= np.maximum(to_first, D) < length * (1 - 1e-12)
        else:
            inside = to_first + D < length * (1 - 1e-9)
        adjacency[i] = ~inside.any(axis=1)
    np.fill_diagonal(adjacency, False)
    return adjacency


GENERATORS = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "lattice": lambda rng, n, d: rng.integers(0, 5, (n, d)).astype(float),
    "scaled lattice": lambda rng, n, d: rng.integers(0, 5, (n, d)) * rng.choice([0.1, 0.3, 0.7], d),
    "one-hot": lambda rng, n, d: np.eye(3)[rng.integers(0, 3, (n, d))].reshape(n, -1),
    "scaled bits": lambda rng, n, d: rng.integers(0, 2, (n, d)) * rng.uniform(1, 3, d),
    "duplicated": lambda rng, n, d: rng.normal(size=(n // 3 + 1, d))[
        rng.integers(0, n // 3 + 1, n)
    ],
    "near duplicates": lambda rng, n, d: (
        rng.integers(0, 4, (n, d)) * 0.1 + rng.choice([0, 0, 1e-16, 1e-11, 1e-7], (n, d))
    ),
    "collinear": lambda rng, n, d: np.outer(rng.normal(size=n), rng.normal(size=d)),
    "shifted": lambda rng, n, d: rng.integers(0, 9, (n, d)) + 1e9 * rng.integers(0, 2, d),
    "far clusters": lambda rng, n, d: rng.normal(size=(n, d)) + 1e7 * rng.integers(0, 3, (n, 1)),
    "heavy tails": lambda rng, n, d: rng.standard_cauchy((n, d)) * 10.0 ** rng.integers(-2, 4, d),
}


def tables(min_rows=2, max_rows=200, distributions=tuple(GENERATORS)):
    return st.builds(
        lambda name, seed, n, d: GENERATORS[name](np.random.default_rng(seed), n, d),
        st.sampled_from(distributions),
        st.integers(0, 2**32),
        st.integers(min_rows, max_rows),
        st.sampled_from([1, 2, 3, 5, 9, 20]),
    )


def labeled_tables(n_classes=(2, 3), **options):
    """Tables whose labels follow the first column, with noise, and include every class."""

    def add_labels(X, seed, count):
        rng = np.random.default_rng(seed)
        y = np.argsort(np.argsort(X[:, 0])) * count // len(X)
        y = np.where(rng.random(len(X)) < 0.3, rng.integers(0, count, len(X)), y)
        y[rng.permutation(len(X))[: 3 * count]] = np.arange(3 * count) % count
        return X, y

    options = {"min_rows": 12, "max_rows": 90} | options
    return st.builds(
        add_labels, tables(**options), st.integers(0, 2**32), st.sampled_from(n_classes)
    )


def compute_reference_quality(X, y, sigma=None):
    D = np.where(compute_reference_graph(X), cdist(X, X, "sqeuclidean"), np.inf)
    weights = np.exp((D.min(axis=1)[:, None] - D) / (2 * sigma**2)) if sigma else np.isfinite(D)
    return (weights * (y[:, None] == y)).sum(axis=1) / weights.sum(axis=1)


def compute_reference_keep_mask(X, y, h, sigma=None):
    quality, keep_mask = compute_reference_quality(X, y, sigma), np.zeros(len(y), dtype=bool)
    for label, factor in h.items():
        class_quality = quality[y == label]
        best = class_quality >= class_quality.max() * (1 - 1e-9)
        keep_mask[y == label] = best | (factor * class_quality.mean() <= class_quality * (1 + 1e-9))
    return keep_mask


def find_reference_support_edges(X, y):
    return np.nonzero(np.triu(compute_reference_graph(X) & (y[:, None] != y)))


def compute_reference_proba(X, y, keep_mask, queries, gating):
    extent, n_classes = np.ptp(X, axis=0).max(), y.max() + 1
    queries, X, y = queries - X[0], X[keep_mask] - X[0], y[keep_mask]
    first, second = find_reference_support_edges(X, y)
    has_length = np.linalg.norm(X[first] - X[second], axis=1) > 1e-12 * extent
    first, second = first[has_length], second[has_length]
    if not len(first):
        return np.tile(np.bincount(y) / len(y), (len(queries), 1))
    d = cdist(queries, (X[first] + X[second]) / 2)
    log_weights = -np.logaddexp(0, 2 * d) if gating == "tanh" else d.max(axis=1)[:, None] ** 2 / d
    weights = np.exp(log_weights - log_weights.max(axis=1)[:, None])
    a, b = cdist(queries, X[first], "sqeuclidean"), cdist(queries, X[second], "sqeuclidean")
    first_fraction = np.where(np.abs(a - b) <= 1e-9 * np.maximum(a, b), 0.5, a < b)
    classes = np.eye(n_classes)
    totals = (weights * first_fraction) @ classes[y[first]]
    totals += (weights * (1 - first_fraction)) @ classes[y[second]]
    return totals / totals.sum(axis=1)[:, None]
