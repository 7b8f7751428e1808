"""One sparse logistic model of text, levels and pairs of levels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from marginkit.runtime.types import Floats
from marginkit.tables.encoding.supervised.hashing import Hashes
from marginkit.tables.encoding.supervised.levels import Levels, hash_combinations
from marginkit.tables.encoding.supervised.solver import (
    Design,
    concatenate_designs,
    fit_logistic_path,
    select_held_out,
)
from marginkit.tables.encoding.supervised.supervision import Supervision
from marginkit.tables.encoding.supervised.vectorization import (
    MIN_COUNT,
    Text,
    build_level_design,
    fit_vocabulary,
)

# The norm of each term's features: the larger, the less the term is penalized.
_TEXT_SCALE, _LEVEL_WORDS_SCALE, _LEVEL_SCALE = 1.5, 0.5, 0.4
_PAIR_SCALE, _CONTEXT_SCALE, _CONTEXT_PAIR_SCALE = 0.2, 0.2, 0.15
_MAX_COEFFICIENTS = 1_500_000  # in all terms of one type
_MAX_TEXT_FEATURES = 300_000
MAX_PAIRED_COLUMNS = 10
_MAX_CONTEXT_PAIRS = 40


class ColumnRoles(NamedTuple):
    """The names of the columns from which features are learned."""

    texts: list[str]
    categories: list[str]  # of high cardinality, the most predictive first
    context: list[str]  # one-hot encoded categories, the most predictive first


class Term(NamedTuple):
    """A block of sparse features, and their coefficients."""

    columns: tuple[str, ...]  # one, or two for pairs of levels
    vocabulary: Hashes  # sorted
    idf: Floats | None  # None unless the features are those of text
    coef: Floats  # (n_features, n_outputs), in float32

    def compute_scores(self, levels: Mapping[str, Levels]) -> Floats:
        """Return the term's part of each row's scores."""
        if self.idf is None:
            design = build_level_design(self.vocabulary, hash_combinations(levels, self.columns))
        else:
            design = Text(levels[self.columns[0]]).build_design(self.vocabulary, self.idf)
        return design.multiply(self.coef.astype(float))


class LinearFit(NamedTuple):
    terms: tuple[Term, ...]
    held_out_scores: Floats
    main_column: str  # the one whose held-out scores covary most with the targets


def fit_linear_model(
    levels: Mapping[str, Levels], roles: ColumnRoles, supervision: Supervision
) -> LinearFit:
    """Fit the model to all rows, and without each fold."""
    targets, weights, folds = supervision.targets, supervision.weights, supervision.folds
    blocks = list(_build_blocks(levels, roles, _MAX_COEFFICIENTS // targets.shape[1]))
    intercept = build_level_design(np.zeros(1, np.uint64), np.zeros(len(folds), np.uint64))
    design = concatenate_designs([*(block.design for block in blocks), intercept])
    coef = fit_logistic_path(design, targets, weights, folds)

    terms, held_out, start = [], np.zeros(targets.shape), 0
    importances: dict[str, float] = defaultdict(float)
    for block in blocks:
        block_coef = coef[start : start + len(block.vocabulary)]
        start += len(block.vocabulary)
        all_scores = block.design.multiply(block_coef.reshape(len(block_coef), coef[0].size))
        scores = select_held_out(all_scores, folds)
        held_out += scores
        for name in block.columns:
            covariance = weights @ (scores * supervision.residuals).sum(axis=1)
            importances[name] += float(covariance) / len(block.columns)
        terms.append(Term(*block[:3], block_coef[:, -1] * np.float32(block.scale)))
    # The stored terms omit the intercept, so each fold's is taken relative to the full fit's.
    held_out += coef[-1, folds] - coef[-1, -1]
    return LinearFit(tuple(terms), held_out, max(importances, key=importances.__getitem__))


class _Block(NamedTuple):
    columns: tuple[str, ...]
    vocabulary: Hashes
    idf: Floats | None
    scale: float
    design: Design


def _build_blocks(
    levels: Mapping[str, Levels], roles: ColumnRoles, max_features: int
) -> Iterator[_Block]:
    texts, categories, context = roles
    named = [name for name in categories if any(map(str.isalpha, "".join(levels[name].strings)))]
    for name in texts + named:
        text, scale = Text(levels[name]), _TEXT_SCALE if name in texts else _LEVEL_WORDS_SCALE
        max_size = min(max_features // len(texts + named), _MAX_TEXT_FEATURES)
        vocabulary, idf = text.fit_vocabulary(max_size)
        yield _Block((name,), vocabulary, idf, scale, text.build_design(vocabulary, idf, scale))

    paired = categories[:MAX_PAIRED_COLUMNS]
    context_pairs = list(product(context, paired))[:_MAX_CONTEXT_PAIRS]
    term_types: list[tuple[list[tuple[str, ...]], float, int]] = [
        ([(name,) for name in texts], _LEVEL_SCALE, MIN_COUNT),
        ([(name,) for name in categories], _LEVEL_SCALE, 1),
        ([(name,) for name in context], _CONTEXT_SCALE, 1),
        ([*combinations(paired, 2)], _PAIR_SCALE, MIN_COUNT),
        ([*context_pairs], _CONTEXT_PAIR_SCALE, MIN_COUNT),
    ]
    for column_tuples, scale, min_count in term_types:
        for columns in column_tuples:
            hashes = hash_combinations(levels, columns)
            vocabulary = fit_vocabulary(hashes, min_count, max_features // len(column_tuples))
            design = build_level_design(vocabulary, hashes, scale)
            yield _Block(columns, vocabulary, None, scale, design)
