"""Histograms of the held-out probabilities, from which any operating point can be chosen."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
lazy from scipy.special import expit, logit

from marginkit.core.targets import LARGE_CLASS_RATIO
from marginkit.metrics.ranking import compute_auc
from marginkit.metrics.thresholds import count_effective_rows
from marginkit.runtime.types import Bools, Floats, Ints

_MAX_BIN_WIDTH = 2.0**-6  # in log-odds
_BINS_PER_STD = 128
_MAX_LOGIT = 700
_MIN_ROWS_TO_UPWEIGHT = 5
_MAX_ROWS_TO_TEST = 30  # a smaller class is upweighted only if it is significantly separable
_SEPARABILITY_Z = NormalDist().inv_cdf(0.99)


class HeldOutSummary(NamedTuple):
    """For each class, the nonempty bins of its log-odds. It holds no feature and no row order."""

    class_indices: Ints  # of each bin
    bin_indices: Ints  # ascending within a class
    weights: Floats  # (n_bins, 2): of the rows of other classes, and of that class
    bin_widths: Floats  # by class
    priors: Floats  # whose inverses weight the classes for balanced accuracy
    n_effective: Floats  # independent rows, by class
    n_effective_total: float

    def get_sample(self, class_index: int, offset: float = 0.5) -> tuple[Floats, Bools, Floats]:
        """Return weighted stand-ins for the rows: probabilities, a mask of the class, weights.

        `offset` is the position of the probabilities within their bins, from 0 to 1.
        """
        bins = self.class_indices == class_index
        logits = (self.bin_indices[bins] + offset) * self.bin_widths[class_index]
        proba = np.where(logits <= -_MAX_LOGIT, 0, expit(logits))
        is_positive = np.tile([False, True], len(proba))
        return proba.repeat(2), is_positive, self.weights[bins].ravel()

    def compute_conformal_thresholds(self, coverage: float) -> Floats:
        """Return the probability at which each class enters a prediction set.

        Of n rows of a class, it is the k-th lowest, for k = floor((1 - coverage) (n + 1)).
        """
        thresholds = np.zeros(len(self.priors))
        for index, n_rows in enumerate(self.n_effective):
            if rank := np.floor((1 - coverage) * (n_rows + 1) + 1e-9):
                proba, is_positive, weights = self.get_sample(index, offset=0)
                counts = weights[is_positive].cumsum() * n_rows / weights[is_positive].sum()
                thresholds[index] = proba[is_positive][counts[:-1].searchsorted(rank - 1e-9)]
        return thresholds


def summarize_held_out(
    proba: Floats, y_encoded: Ints, weights: Floats, counts: Ints, group_ids: Ints
) -> HeldOutSummary:
    """Summarize calibrated held-out probabilities. `counts` are the training rows by class."""
    bins, widths, n_effective = [], [], []
    for index, class_proba in enumerate(proba.T):
        logits = logit(class_proba.clip(0, 1 - 2**-53)).clip(-_MAX_LOGIT)
        deviations = logits - np.average(logits, weights=weights)
        std = np.sqrt(np.average(deviations**2, weights=weights))
        width = min(_MAX_BIN_WIDTH, 2 ** np.floor(np.log2(std / _BINS_PER_STD + 1e-9)))
        # The margin keeps each lower edge at or below its rows, in spite of rounding.
        row_bins = np.floor((logits - 1e-12) / width).astype(np.int64)
        is_positive = y_encoded == index
        if (is_below := row_bins < row_bins[is_positive].min(initial=row_bins.max())).any():
            row_bins[is_below] = row_bins[is_below].max()  # no threshold separates these rows
        bin_indices, inverse = np.unique(row_bins, return_inverse=True)
        sums = np.bincount(2 * inverse + is_positive, weights, 2 * len(bin_indices))
        bins.append((np.full(len(bin_indices), index), bin_indices, sums.reshape(-1, 2)))
        widths.append(width)
        has_rows = is_positive.any()
        n_effective.append(
            count_effective_rows(group_ids, weights * is_positive) if has_rows else 0
        )
    class_indices, bin_indices, sums = map(np.concatenate, zip(*bins, strict=True))
    priors = np.average(proba, axis=0, weights=weights)
    return HeldOutSummary(
        class_indices,
        bin_indices,
        sums,
        np.array(widths),
        _floor_class_priors(priors, counts, proba, y_encoded),
        np.array(n_effective, dtype=np.float64),
        count_effective_rows(group_ids, weights),
    )


def _floor_class_priors(priors: Floats, counts: Ints, proba: Floats, y_encoded: Ints) -> Floats:
    """Raise the prior of a small class that was not learned, such as a typo, to a large class's.

    Weighted by its inverse prior, it would be predicted for every uncertain row.
    """
    floored = priors.copy()
    for index in np.flatnonzero(counts < _MAX_ROWS_TO_TEST).tolist():
        is_tiny = counts[index] < _MIN_ROWS_TO_UPWEIGHT
        min_count = _MIN_ROWS_TO_UPWEIGHT if is_tiny else LARGE_CLASS_RATIO * counts[index]
        large_classes = np.flatnonzero(counts >= min_count).tolist()
        if len(large_classes) >= 2 and (
            is_tiny or not all(_is_separable(proba, y_encoded, index, c) for c in large_classes)
        ):
            floored[index] = priors[large_classes].min()
    return floored


def _is_separable(proba: Floats, y_encoded: Ints, first: int, second: int) -> bool:
    """Return whether held-out odds rank two classes above chance, by the Mann-Whitney test."""
    rows = np.isin(y_encoded, (first, second))
    is_first = y_encoded[rows] == first
    if not (n_pairs := is_first.sum() * (~is_first).sum()):
        return False
    odds = proba[rows, first] / np.maximum(proba[rows, second], 1e-300)
    auc = compute_auc(odds, is_first, np.ones(len(odds)))
    return bool(auc - 0.5 > _SEPARABILITY_Z * np.sqrt((len(odds) + 1) / (12 * n_pairs)))
