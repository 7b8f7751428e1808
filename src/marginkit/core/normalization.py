"""Comparison keys under which variant spellings of a category or a label are equal."""

import re
import unicodedata

import pandas as pd

_DECIMAL_PATTERN = re.compile(r"-?\d+(\.\d+|,\d\d?)")
_TO_ASCII_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def normalize_category(text: str) -> str:
    """Return a key that ignores case, Unicode form, typographic punctuation and zero padding.

    >>> [normalize_category(text) for text in ("TRUE", "1,50", "007")]
    ['true', '1.5', '7']
    """
    text = unicodedata.normalize("NFKC", text).casefold().translate(_TO_ASCII_PUNCTUATION)
    if _DECIMAL_PATTERN.fullmatch(text):
        text = text.replace(",", ".").rstrip("0")
    text = text.removesuffix(".")
    return text.lstrip("0") or "0" if text.isdigit() else text


def normalize_label(text: str) -> str | float:
    """Return a key that also ignores whitespace and the notation of a number.

    >>> normalize_label("Not Spam"), float(normalize_label("1,5e1"))
    ('notspam', 15.0)
    """
    key = normalize_category("".join(text.split()))
    number = pd.to_numeric(key.replace(",", "."), errors="coerce")
    return key if pd.isna(number) else number
