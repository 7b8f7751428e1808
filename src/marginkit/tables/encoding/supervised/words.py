"""Splitting text into words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from marginkit.runtime.types import Ints

#: The scripts that are written without spaces, as the content of an RE2 character class.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SYMBOLS = r"\p{So}\p{Sc}!?%"


class Words(NamedTuple):
    """The words of several strings, with one entry in each array for each occurrence."""

    distinct: list[str]  # sorted
    word_indices: Ints  # into `distinct`
    string_indices: Ints


def split_words(strings: Sequence[str]) -> Words:
    """Split into lowercase words. A symbol, or a character of an unspaced script, is one word.

    >>> split_words(["Late, LATE!", "", "太慢了"]).distinct
    ['!', 'late', '了', '太', '慢']
    """
    text = pc.utf8_lower(pa.array(strings, pa.large_string()))
    text = pc.replace_substring_regex(text, rf"[^\pL\pN\pM {_SYMBOLS}]+", " ")
    text = pc.replace_substring_regex(text, rf"[{UNSPACED_SCRIPTS}{_SYMBOLS}]", r" \0 ")
    lists = pc.ascii_split_whitespace(text)
    words = pc.list_flatten(lists)
    is_word = pc.not_equal(words, "")
    encoded = pc.dictionary_encode(words.filter(is_word))
    string_indices = pc.list_parent_indices(lists).filter(is_word).cast(pa.int32())
    # Sorted, so that the order of a sum over a row's words does not depend on the other rows.
    order = np.asarray(pc.sort_indices(encoded.dictionary))
    word_indices = np.argsort(order).astype(np.int32)[np.asarray(encoded.indices)]
    distinct = encoded.dictionary.take(order).to_pylist()
    return Words(distinct, word_indices, np.asarray(string_indices))
