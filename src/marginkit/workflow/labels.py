"""Labels as text: which are missing, and which differ only in spelling."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from marginkit.core.formatting import format_count, format_list
from marginkit.core.normalization import normalize_category, normalize_label
from marginkit.runtime.types import Bools
from marginkit.workflow.diagnostics import Diagnostics

# Narrower than `NA_TOKENS`, because "None", "missing" and "-" are common class names.
_NA_LABELS = ("na", "n/a", "#n/a", "nan", "null")


def get_labeled_mask(y: pd.Series, diagnostics: Diagnostics) -> Bools:
    """Return False for labels that are blank, `?`, or NA among numbers."""
    labels = pd.Series(y.dropna().unique(), dtype="str")
    is_na_token = labels.str.lower().isin(_NA_LABELS)
    others = labels[~is_na_token & (labels != "?")]
    is_numeric = len(others) > 1 and pd.to_numeric(others, errors="coerce").notna().all()
    if is_na_token.any() and not is_numeric:
        diagnostics.add(
            "na_token_as_class",
            f"{format_list(labels[is_na_token])} counts as a class. If it marks a missing label, "
            "leave those cells blank.",
        )
    mask = y.isin(others if is_numeric else labels[labels != "?"]).to_numpy()
    if n_missing := (~mask).sum():
        diagnostics.add(
            "missing_labels", f"Excluding {format_count(n_missing, 'row')} without a label."
        )
    return np.asarray(mask)


def find_label(label: Any, classes: Sequence[Any]) -> int:
    """Return the index of `label`, or of its only match after normalization, or else -1.

    >>> [find_label(label, ["+1", "07", "007", "Yes"]) for label in ("07", "1.0", "YES", "7")]
    [1, 0, 3, -1]
    """
    names = [str(name) for name in classes]
    if str(label) in names:
        return names.index(str(label))
    key = normalize_label(str(label))
    matches = [index for index, name in enumerate(names) if normalize_label(name) == key]
    return matches[0] if len(matches) == 1 else -1


def merge_label_spellings(y: pd.Series, diagnostics: Diagnostics) -> pd.Series:
    """Replace each label by its most frequent spelling, and report what was merged."""
    counts = y.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings, similar = defaultdict(list), defaultdict(list)
    for label in counts.index:
        spellings[_get_spelling_key(label)].append(label)
    # Case can be all that tells classes apart, as with genotypes or the letters of an alphabet.
    is_alphabet = sum(len(key) == 1 and len(same) > 1 for key, same in spellings.items()) > 3
    if len(spellings) == 1 or is_alphabet:
        spellings = defaultdict(list, {label: [label] for label in counts.index})
    replacements = {}
    for label, *variants in spellings.values():
        similar[normalize_label(label)].append(label)
        for variant in variants:
            replacements[variant] = label
            diagnostics.add(
                "merged_labels",
                f"The label {variant!r} ({format_count(counts[variant], 'row')}) is read as "
                f"{label!r}. If they are different classes, rename one.",
            )
    for labels in similar.values():
        if len(labels) > 1:
            diagnostics.add(
                "similar_labels",
                f"{format_list(sorted(labels))} count as different classes. If they are one "
                "class, use one spelling.",
            )
    return y.replace(replacements)


def _get_spelling_key(label: str) -> str:
    """Ignore case, spacing and a final period, but not zeros that may be part of a code.

    >>> [_get_spelling_key(label) for label in ("Not_Spam.", "+1.0", "007", "1.10", "A-")]
    ['notspam', '1', '007', '1.10', 'a-']
    """
    text = "".join(label.split())
    if not isinstance(normalize_label(text), str):
        return re.sub(r"^\+|[.,]0*$", "", text)
    return re.sub(r"(?<=[^\W\d])[_-](?=[^\W\d])", "", normalize_category(text))
