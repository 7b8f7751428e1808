"""Selecting, fitting and computing the supervised features of a table."""

from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from marginkit.runtime.types import Floats, Ints
from marginkit.tables.encoding.supervised.levels import (
    Levels,
    LevelTable,
    fit_level_table,
    hash_combinations,
)
from marginkit.tables.encoding.supervised.linear import (
    MAX_PAIRED_COLUMNS,
    ColumnRoles,
    Term,
    fit_linear_model,
)
from marginkit.tables.encoding.supervised.supervision import Supervision
from marginkit.tables.encoding.supervised.vectorization import Text

# A feature that has seen labels is kept only if it predicts held-out rows this significantly.
MIN_Z_SCORE = 2.5
_MAX_OUTPUTS_FOR_MEANS = 4  # with more, only the linear model's scores carry the labels
_MAX_PAIR_MEANS = 12
_RIDGE = 1e-6


class SupervisedFeatures(NamedTuple):
    """The features: each text's length, each table's values, then the linear model's scores."""

    columns: tuple[str, ...]  # all that are read
    texts: tuple[str, ...]
    tables: tuple[LevelTable, ...]
    terms: tuple[Term, ...]  # empty if the linear model predicted nothing
    center: Floats
    scale: Floats
    bounds: Floats  # (2, n_features): the training range, which is infinite for the scores

    @property
    def paired_columns(self) -> list[str]:
        """The columns whose levels are combined with another column's."""
        inputs = [table.columns for table in self.tables] + [term.columns for term in self.terms]
        return [name for columns in inputs if len(columns) > 1 for name in columns]

    def compute_features(self, levels: Mapping[str, Levels]) -> Floats:
        """Return the standardized features, from the fit to all training rows."""
        features = np.zeros((len(levels[self.columns[0]].indices), len(self.center)))
        for _, start, values in self._iter_summands(levels):
            features[:, start : start + values.shape[1]] += values
        return np.asarray((features.clip(*self.bounds) - self.center) / self.scale)

    def decompose(self, levels: Mapping[str, Levels]) -> dict[str, tuple[Ints, Floats]]:
        """Return the indices of the features that involve each column, and its part of them."""
        parts: dict[str, dict[int, Floats]] = {name: {} for name in self.columns}
        for columns, start, values in self._iter_summands(levels):
            for name, (index, feature) in product(columns, enumerate(values.T, start)):
                bounds = self.bounds[:, index]
                change = (feature.clip(*bounds) - np.clip(0, *bounds)) / self.scale[index]
                parts[name][index] = parts[name].get(index, 0) + change
        return {n: (np.array([*p]), np.column_stack([*p.values()])) for n, p in parts.items()}

    def explain_words(self, name: str, levels: Levels) -> pd.DataFrame:
        """Return each word's part of its row's scores, indexed by row position and word."""
        term = next((t for t in self.terms if t.columns == (name,) and t.idf is not None), None)
        if term is None or term.idf is None:
            return pd.DataFrame(index=pd.MultiIndex.from_tuples([], names=["row", "word"]))
        return Text(levels).compute_word_scores(term.vocabulary, term.idf, term.coef)

    def _iter_summands(
        self, levels: Mapping[str, Levels]
    ) -> Iterator[tuple[tuple[str, ...], int, Floats]]:
        """Yield input columns, a feature index, and values that add to the features from there."""
        for index, name in enumerate(self.texts):
            yield (name,), index, _compute_log_lengths(levels[name])
        start = len(self.texts)
        for table in self.tables:
            yield table.columns, start, table.get_values(hash_combinations(levels, table.columns))
            start += table.values.shape[1]
        for term in self.terms:
            yield term.columns, start, term.compute_scores(levels)


class SupervisedFit(NamedTuple):
    model: SupervisedFeatures
    held_out: Floats  # the features of the training rows, cross-fitted
    names: list[str]
    sources: list[str]  # each feature's main column


class _FeatureBlock(NamedTuple):
    values: Floats
    labels: list[str]
    source: str


class _TableFit(NamedTuple):
    z_score: float
    table: LevelTable
    held_out: Floats


def fit_supervised_features(
    levels: Mapping[str, Levels], roles: ColumnRoles, supervision: Supervision
) -> SupervisedFit:
    """Cross-fit the features of the columns in `roles`."""
    n_outputs = len(supervision.output_names)
    has_means = n_outputs <= _MAX_OUTPUTS_FOR_MEANS

    def fit_table(*columns: str) -> _TableFit:
        table, held_out = fit_level_table(columns, hash_combinations(levels, columns), supervision)
        z_score = round(supervision.compute_z_score(held_out[:, 1:]), 6)
        n_values = 1 + n_outputs * (has_means and z_score >= MIN_Z_SCORE)
        table = table._replace(values=table.values[:, :n_values].copy())
        return _TableFit(z_score, table, held_out[:, :n_values].copy())

    fits = sorted(map(fit_table, roles.categories), key=lambda fit: -fit.z_score)
    categories = [fit.table.columns[0] for fit in fits]
    context = sorted(roles.context, key=lambda name: -fit_table(name).z_score)
    linear = fit_linear_model(levels, ColumnRoles(roles.texts, categories, context), supervision)
    if has_means:
        pairs = (fit_table(*pair) for pair in combinations(categories[:MAX_PAIRED_COLUMNS], 2))
        candidates = [fit for fit in pairs if fit.z_score >= 2 * MIN_Z_SCORE]
        known = np.hstack([linear.held_out_scores, *(fit.held_out for fit in fits)])
        selected = _select_forward(known, [fit.held_out for fit in candidates], supervision)
        fits += [candidates[index] for index in selected]

    blocks = [_FeatureBlock(_compute_log_lengths(levels[n]), ["length"], n) for n in roles.texts]
    for _, table, held_out in fits:
        labels = ["count", *(f"target mean{name}" for name in supervision.output_names)]
        suffix = "".join(f" with {name}" for name in table.columns[1:])
        labels = [label + suffix for label in labels[: held_out.shape[1]]]
        blocks.append(_FeatureBlock(held_out, labels, table.columns[0]))
    if is_predictive := supervision.compute_z_score(linear.held_out_scores) >= MIN_Z_SCORE:
        labels = [f"score{name}" for name in supervision.output_names]
        blocks.append(_FeatureBlock(linear.held_out_scores, labels, linear.main_column))

    columns = (*roles.texts, *categories, *(context if is_predictive else ()))
    tables, terms = tuple(fit.table for fit in fits), linear.terms if is_predictive else ()
    features = np.hstack([block.values for block in blocks])
    center = np.average(features, axis=0, weights=supervision.weights)
    std = np.sqrt(np.average((features - center) ** 2, axis=0, weights=supervision.weights))
    scale = np.where(std > 1e-6, std, 1.0)
    bounds = np.array([features.min(axis=0), features.max(axis=0)])
    if is_predictive:
        bounds[:, -n_outputs:] = [[-np.inf], [np.inf]]
    model = SupervisedFeatures(columns, tuple(roles.texts), tables, terms, center, scale, bounds)
    sources = [block.source for block in blocks for _ in block.labels]
    names = [f"{block.source} ({label})" for block in blocks for label in block.labels]
    return SupervisedFit(model, (features - center) / scale, names, sources)


def _select_forward(known: Floats, candidates: list[Floats], supervision: Supervision) -> list[int]:
    """Select the blocks of features that add most to a least-squares fit to the `known` ones."""
    if not candidates:
        return []
    blocks = [np.column_stack([np.ones(len(known)), known]), *candidates, supervision.residuals]
    ends = np.cumsum([block.shape[1] for block in blocks])
    known_slice, *slices, target_slice = map(slice, [0, *ends[:-1]], ends, strict=True)
    weighted = np.hstack(blocks) * np.sqrt(supervision.weights)[:, None]
    gram = weighted.T @ weighted

    def regress_on(block: slice, outputs: slice) -> Floats:
        """Return the part of the Gram matrix of `outputs` that `block` explains."""
        ridge = _RIDGE * len(known) * np.eye(block.stop - block.start)
        products = gram[block, outputs]
        return np.asarray(products.T @ np.linalg.solve(gram[block, block] + ridge, products))

    gram -= regress_on(known_slice, slice(None))
    remaining, selected = dict(enumerate(slices)), list[int]()
    while remaining and len(selected) < _MAX_PAIR_MEANS // supervision.targets.shape[1]:
        gains = {i: np.trace(regress_on(block, target_slice)) for i, block in remaining.items()}
        selected.append(max(gains, key=gains.__getitem__))
        gram -= regress_on(remaining.pop(selected[-1]), slice(None))
    return selected


def _compute_log_lengths(levels: Levels) -> Floats:
    return np.log1p([[len(string)] for string in levels.strings])[levels.indices]
