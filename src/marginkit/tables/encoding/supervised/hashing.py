"""64-bit hashes of strings and n-grams. Model files store them, so they must never change."""

from collections.abc import Sequence

import numpy as np

from marginkit.runtime.types import Array, Ints

type Hashes = Array  # of dtype uint64

_NGRAM_SIZES = (3, 4)


def combine_hashes(first: Hashes, second: Hashes) -> Hashes:
    """Hash each ordered pair, with the finalizer of SplitMix64."""
    hashes = (first + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + second
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    return np.asarray(hashes ^ (hashes >> np.uint64(31)))


def hash_strings(strings: Sequence[str]) -> Hashes:
    """Hash each string."""
    code_points, string_indices, starts = _get_code_points(strings)
    positions = np.arange(len(code_points)) - starts[string_indices]
    return np.add.reduceat(combine_hashes(positions.astype(np.uint64), code_points), starts)


def hash_character_ngrams(words: Sequence[str]) -> tuple[Hashes, Ints]:
    """Return the hashes of the words' character n-grams, and the index of each one's word."""
    code_points, word_indices, _ = _get_code_points(words)
    hashes, ngram_hashes, ngram_words = code_points, [], []
    for size in range(2, max(_NGRAM_SIZES) + 1):
        hashes = combine_hashes(hashes[:-1], code_points[size - 1 :])
        if size in _NGRAM_SIZES:
            first_words = word_indices[: len(hashes)]
            is_within_word = first_words == word_indices[size - 1 :]
            ngram_hashes.append(hashes[is_within_word])
            ngram_words.append(first_words[is_within_word])
    return np.concatenate(ngram_hashes), np.concatenate(ngram_words)


def find_hashes(vocabulary: Hashes, hashes: Hashes) -> Ints:
    """Return each hash's index in the sorted `vocabulary`, or -1 if it is absent."""
    if not len(vocabulary):
        return np.full(len(hashes), -1)
    indices = np.searchsorted(vocabulary, hashes).clip(max=len(vocabulary) - 1)
    return np.where(vocabulary[indices] == hashes, indices, -1)


def _get_code_points(strings: Sequence[str]) -> tuple[Hashes, Ints, Ints]:
    """Concatenate the strings, each between spaces. Also return string indices and offsets."""
    padded = "".join(f" {string} " for string in strings).encode("utf-32-le", "replace")
    lengths = np.fromiter(map(len, strings), np.intp, len(strings)) + 2
    string_indices = np.repeat(np.arange(len(strings)), lengths)
    return (
        np.frombuffer(padded, "<u4").astype(np.uint64),
        string_indices,
        lengths.cumsum() - lengths,
    )
