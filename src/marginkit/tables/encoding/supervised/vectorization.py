"""Sparse features: indicators of hashed levels, and TF-IDF of hashed n-grams."""

import numpy as np
import pandas as pd
from scipy import sparse

from marginkit.runtime.types import Floats, Ints
from marginkit.tables.encoding.supervised.hashing import (
    Hashes,
    combine_hashes,
    find_hashes,
    hash_character_ngrams,
    hash_strings,
)
from marginkit.tables.encoding.supervised.levels import Levels
from marginkit.tables.encoding.supervised.solver import Design
from marginkit.tables.encoding.supervised.words import split_words

MIN_COUNT = 2  # of a word, an n-gram or a pair of levels, for it to be stored
_WORD_SCALE, _BIGRAM_SCALE, _CHARACTER_NGRAM_SCALE = 1.0, 0.5, 0.5


def fit_vocabulary(hashes: Hashes, min_count: int, max_size: int) -> Hashes:
    """Return the most frequent of the distinct `hashes`, sorted."""
    distinct, counts = np.unique(hashes, return_counts=True)
    return distinct[_select_frequent(counts, min_count, max_size)]


def build_level_design(vocabulary: Hashes, hashes: Hashes, scale: float = 1.0) -> Design:
    """Return an indicator for each level in `vocabulary`, given each row's level."""
    shape = len(hashes), len(vocabulary)
    direct = _count_pairs(np.arange(len(hashes)), find_hashes(vocabulary, hashes), shape)
    empty = (sparse.csr_array(size, dtype=np.float32) for size in ((shape[0], 0), (0, shape[1])))
    return Design(direct * scale, *empty)


class Text:
    """The hashed words, word bigrams and character n-grams of a column's distinct strings."""

    def __init__(self, levels: Levels) -> None:
        strings, self.row_indices = levels.strings, levels.indices
        self.n_strings = len(strings)
        self.words = distinct, word_indices, string_indices = split_words(strings)
        self.word_hashes = hash_strings(distinct)
        self.ngram_hashes, self.ngram_words = hash_character_ngrams(distinct)
        self.bigram_starts = np.flatnonzero(string_indices[1:] == string_indices[:-1])
        self.bigram_hashes = combine_hashes(
            self.word_hashes[word_indices[self.bigram_starts]],
            self.word_hashes[word_indices[self.bigram_starts + 1]],
        )
        self.word_counts = _count_pairs(string_indices, word_indices, (len(strings), len(distinct)))

    def fit_vocabulary(self, max_size: int) -> tuple[Hashes, Floats]:
        """Return the sorted hashes of the features, and their scaled inverse frequencies."""
        row_counts = np.bincount(self.row_indices, minlength=self.n_strings)
        word_counts = row_counts @ self.word_counts.sign()
        ngram_indices, ngrams = pd.factorize(self.ngram_hashes)
        ngram_counts = np.bincount(ngram_indices, word_counts[self.ngram_words])
        n_repeats = row_counts[self.words.string_indices[self.bigram_starts]]
        bigrams, bigram_counts = np.unique(self.bigram_hashes.repeat(n_repeats), return_counts=True)
        vocabularies, idfs = [], []
        for distinct, counts, scale in (
            (self.word_hashes, word_counts, _WORD_SCALE),
            (ngrams, ngram_counts, _CHARACTER_NGRAM_SCALE),
            (bigrams, bigram_counts, _BIGRAM_SCALE),
        ):
            selected = _select_frequent(counts, MIN_COUNT, max_size // 3)
            vocabularies.append(distinct[selected])
            idfs.append(scale * (1 + np.log(np.maximum(row_counts.sum() / counts[selected], 1))))
        vocabulary, first_indices = np.unique(np.concatenate(vocabularies), return_index=True)
        return vocabulary, np.concatenate(idfs)[first_indices].astype(np.float32)

    def build_design(self, vocabulary: Hashes, idf: Floats, scale: float = 1.0) -> Design:
        """Return TF-IDF features. A row's norm is `scale` if its words share no n-gram."""
        word_features, bigrams, factors = self._weigh_features(vocabulary, idf)
        normalize = sparse.diags_array(scale * factors, format="csr")[self.row_indices]
        return Design(normalize @ bigrams, normalize @ self.word_counts.sqrt(), word_features)

    def compute_word_scores(self, vocabulary: Hashes, idf: Floats, coef: Floats) -> pd.DataFrame:
        """Split `build_design(...).multiply(coef)` by word. A bigram's words get half each."""
        word_features, _, factors = self._weigh_features(vocabulary, idf)
        distinct, word_indices, string_indices = self.words
        starts, bigram_indices = self.bigram_starts, find_hashes(vocabulary, self.bigram_hashes)
        starts, bigram_indices = starts[bigram_indices >= 0], bigram_indices[bigram_indices >= 0]
        scores = (word_features @ coef.astype(float))[word_indices]
        scores /= np.sqrt(_count_repeats(string_indices, word_indices))[:, None]
        n_repeats = _count_repeats(string_indices[starts], bigram_indices)
        halves = coef[bigram_indices] * (idf[bigram_indices] / np.sqrt(n_repeats) / 2)[:, None]
        scores[starts] += halves
        scores[starts + 1] += halves
        words = pd.DataFrame(scores * factors[string_indices, None]).assign(
            string=string_indices, word=np.array(distinct, dtype=object)[word_indices]
        )
        rows = pd.DataFrame({"row": range(len(self.row_indices)), "string": self.row_indices})
        merged = rows.merge(words, on="string").drop(columns="string")
        return merged.groupby(["row", "word"], sort=False).sum()

    def _weigh_features(
        self, vocabulary: Hashes, idf: Floats
    ) -> tuple[sparse.csr_array, sparse.csr_array, Floats]:
        """Return each word's features, and each string's bigrams and reciprocal norm."""
        n_words = len(self.word_hashes)
        word_features = _count_pairs(
            np.r_[np.arange(n_words), self.ngram_words],
            find_hashes(vocabulary, np.r_[self.word_hashes, self.ngram_hashes]),
            (n_words, len(vocabulary)),
        )
        bigrams = _count_pairs(
            self.words.string_indices[self.bigram_starts],
            find_hashes(vocabulary, self.bigram_hashes),
            (self.n_strings, len(vocabulary)),
        ).sqrt()
        for matrix in (word_features, bigrams):
            matrix.data *= idf[matrix.indices]
        squared_norms = self.word_counts @ word_features.power(2).sum(axis=1)
        squared_norms += bigrams.power(2).sum(axis=1)
        return word_features, bigrams, np.where(squared_norms > 0, squared_norms, 1) ** -0.5


def _count_repeats(rows: Ints, columns: Ints) -> Ints:
    """Return how often each (row, column) occurs."""
    pair_indices = pd.factorize(rows.astype(np.int64) << 32 | columns)[0]
    return np.asarray(np.bincount(pair_indices)[pair_indices])


def _select_frequent(counts: Floats | Ints, min_count: int, max_size: int) -> Ints:
    """Return the indices of at most `max_size` of the largest counts. Ties are never split."""
    if len(counts) > max_size:
        min_count = max(min_count, np.partition(counts, -max_size - 1)[-max_size - 1] + 1)
    return np.flatnonzero(counts >= min_count)


def _count_pairs(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    """Count the occurrences of each (row, column). A column of -1 is skipped."""
    is_known = columns >= 0
    indices = rows[is_known].astype(np.int32), columns[is_known].astype(np.int32)
    return sparse.csr_array((np.ones(len(indices[0]), np.float32), indices), shape=shape)
