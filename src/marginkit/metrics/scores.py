"""Scores of held-out predictions, with intervals.

Every score is a function of weighted counts, so all resamples are scored at once. The intervals
come from a Bayesian bootstrap with one weight per group of rows (see `build_split_groups`). As in
Jeffreys' interval, the prior adds half a correct and half an incorrect pseudo-group to each class,
so that a perfect score on three rows still has a wide interval. For the overall scores, all the
classes share the prior of two, so that it does not grow with their number.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from marginkit.runtime.jit import as_c_contiguous, exact_kernel
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Array, Bools, Floats, Ints

_N_DRAWS = 1000
_MAX_BAGS = 2000  # more groups are merged at random into bags, which preserves the variance
_MAX_BIN_EDGES = 500  # resampling quantizes the positive rows' scores to this many values
# Folds share training rows, which can double the variance that resampling test rows shows.
_CRITICAL_Z = 1.96 * np.sqrt(2)

#: Sums the row weights per bin: (bin index of each row, n_bins) -> (n_draws, n_bins).
type Bincount = Callable[[Ints, int], Floats]


class Predictions(NamedTuple):
    """A model's predictions for held-out rows. Labels are class indices."""

    y_true: Ints
    y_pred: Ints
    probabilities: Floats  # (n_rows, n_classes)


class Estimate(NamedTuple):
    """A score and its 95% interval. NaN where the score is undefined."""

    value: float
    low: float
    high: float


class Scores(NamedTuple):
    overall: dict[str, Estimate]
    by_class: dict[str, list[Estimate]]
    confusion: Ints  # rows are true classes
    draws: dict[str, Floats]  # the bootstrap distribution of each overall score

    def is_significantly_better(self, other: Scores) -> bool:
        """Return whether the ROC AUC is significantly higher, given equal rows, groups and seed."""
        difference = self.overall["roc_auc"].value - other.overall["roc_auc"].value
        standard_error = np.std(self.draws["roc_auc"] - other.draws["roc_auc"])
        return bool(difference > max(_CRITICAL_Z * standard_error, 1e-3))


def compute_scores(
    predictions: Predictions,
    positive: int,
    group_ids: Ints,
    seed: int = 0,
    periods: Ints | None = None,
    sample_weight: Floats | None = None,
) -> Scores:
    """Return the overall and per-class scores of `predictions`, with 95% intervals.

    ROC AUC, average precision and lift are those of the positive class or, with more than two
    classes, means over the classes that have rows. Given `periods`, they rank a row only within
    its period. Otherwise a rising class prior, which each period's model learns, would inflate
    them. `sample_weight` applies to the scores, but not to the confusion matrix.

    >>> proba = np.array([[0.9, 0.1], [0.4, 0.6], [0.3, 0.7], [0.8, 0.2]])
    >>> predictions = Predictions(np.array([0, 0, 1, 0]), proba.argmax(axis=1), proba)
    >>> compute_scores(predictions, 1, group_ids=np.arange(4)).by_class["precision"][1].value
    0.5
    """
    y_true, y_pred, probabilities = predictions
    n_classes = probabilities.shape[1]
    periods = np.zeros_like(y_true) if periods is None else periods
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    count_rows = partial(_count_rows, weights)
    values = _compute_metrics(predictions, periods, positive, count_rows, len(y_true))
    values |= _compute_class_metrics(predictions, count_rows)
    with_prior, bincount, class_bincount = _make_bootstrap(predictions, weights, group_ids, seed)
    prior_period = _find_most_mixed_period(periods, y_true)  # the prior's rows need both classes
    periods = np.r_[periods, np.full(len(with_prior.y_true) - len(y_true), prior_period)]
    draws = _compute_metrics(with_prior, periods, positive, bincount, _MAX_BIN_EDGES)
    draws |= _compute_class_metrics(with_prior, class_bincount)

    def make_estimate(value: float, samples: Floats, name: str = "") -> Estimate:
        low, median, high = np.quantile(samples, [0.025, 0.5, 0.975])
        if name in ("roc_auc", "average_precision") and value > median:
            high = min(high + value - median, 1)  # undo the prior's downward bias
        return Estimate(float(value), float(np.minimum(low, value)), float(np.maximum(high, value)))

    overall, by_class = {}, {}
    for name, (value,) in values.items():
        if value.ndim:
            by_class[name] = list(map(make_estimate, value, draws[name].T, strict=True))
        else:
            overall[name] = make_estimate(value, draws[name], name)
    confusion = np.bincount(y_true * n_classes + y_pred, minlength=n_classes**2)
    return Scores(
        overall, by_class, confusion.reshape(n_classes, -1), {name: draws[name] for name in overall}
    )


def predict_majority_class(y_true: Ints, n_classes: int) -> Predictions:
    """Return the predictions of the majority-class baseline."""
    y_pred = np.full(len(y_true), np.bincount(y_true).argmax())
    return Predictions(y_true, y_pred, np.full((len(y_true), n_classes), 1 / n_classes))


def _count_rows(row_weights: Floats, bin_indices: Ints, n_bins: int) -> Floats:
    return np.bincount(bin_indices, row_weights, n_bins)[None].astype(np.float64)


def _find_most_mixed_period(periods: Ints, y_true: Ints) -> int:
    """Return the period with most pairs of rows that differ in class."""
    counts = sparse.coo_array((np.ones(len(y_true)), (periods, y_true))).toarray()
    return int(np.argmax(counts.sum(axis=1) ** 2 - (counts**2).sum(axis=1)))


def _make_bootstrap(
    predictions: Predictions, row_weights: Floats, group_ids: Ints, seed: int
) -> tuple[Predictions, Bincount, Bincount]:
    """Return the predictions with the prior's rows, and the overall and per-class bincounts."""
    y_true, y_pred, probabilities = predictions
    n_classes = probabilities.shape[1]
    rng = np.random.default_rng(seed)
    group_ids = np.unique(group_ids, return_inverse=True)[1]
    n_bags = min(int(group_ids.max()) + 1, _MAX_BAGS)
    bags = rng.permutation(group_ids.max() + 1)[group_ids] % n_bags

    # An incorrect pseudo-group scores lowest for its true class, and highest for the predicted one.
    classes = np.unique(y_true)
    prior_true, prior_pred = np.tile(classes, 2), np.r_[classes, (classes + 1) % n_classes]
    prior_scores = np.where(np.eye(n_classes)[prior_pred], 2.0, -1.0)
    groups_per_class = np.bincount(np.unique(group_ids * n_classes + y_true) % n_classes)
    group_sizes = np.bincount(y_true, row_weights)[prior_true] / groups_per_class[prior_true]
    bag_weights = rng.standard_exponential((n_bags, _N_DRAWS))
    overall_weights, class_weights = (
        np.r_[bag_weights, rng.gamma(shape, group_sizes[:, None], (len(prior_true), _N_DRAWS))]
        for shape in (1 / max(len(classes), 2), 0.5)
    )
    with_prior = Predictions(
        np.r_[y_true, prior_true], np.r_[y_pred, prior_pred], np.r_[probabilities, prior_scores]
    )
    bag_indices = np.r_[bags, n_bags + np.arange(len(prior_true))]
    count = partial(_count_weighted, bag_indices, np.r_[row_weights, np.ones(len(prior_true))])
    return with_prior, partial(count, overall_weights), partial(count, class_weights)


def _count_weighted(
    bag_indices: Ints, row_weights: Floats, weights: Floats, bin_indices: Ints, n_bins: int
) -> Floats:
    entries = row_weights, (bin_indices, bag_indices)
    return np.asarray((sparse.csr_array(entries, shape=(n_bins, len(weights))) @ weights).T)


def _compute_metrics(
    predictions: Predictions, periods: Ints, positive: int, bincount: Bincount, max_edges: int
) -> dict[str, Array]:
    """Return each overall score, of shape (n_draws,)."""
    y_true, _, probabilities = predictions
    n_classes, present_classes = probabilities.shape[1], np.flatnonzero(np.bincount(y_true))
    n_true, n_pred, n_correct = _count_by_class(predictions, bincount)
    total = n_true.sum(axis=1)

    def rank_class(index: int) -> tuple[Floats, Floats, Floats]:
        proba, is_positive = probabilities[:, index], y_true == index
        return _compute_ranking_metrics(proba, is_positive, periods, bincount, max_edges)

    ranked_classes = present_classes.tolist() if n_classes > 2 else [positive]
    rankings = list(parallel_map(rank_class, ranked_classes, threads_only=True))
    with np.errstate(invalid="ignore", divide="ignore"):
        auc, average_precision, lift = np.mean(rankings, axis=0)
        covariance = n_correct.sum(axis=1) * total - (n_true * n_pred).sum(axis=1)
        true_variance, pred_variance = (total**2 - (n**2).sum(axis=1) for n in (n_true, n_pred))
        variance_product = true_variance * pred_variance
        return {
            "roc_auc": auc,
            "average_precision": average_precision,
            "balanced_accuracy": (n_correct / n_true)[:, present_classes].mean(axis=1),
            "mcc": np.where(variance_product > 0, covariance / np.sqrt(variance_product), 0),
            "lift": lift,
            "accuracy": n_correct.sum(axis=1) / total,
        }


def _count_by_class(predictions: Predictions, bincount: Bincount) -> tuple[Floats, Floats, Floats]:
    """Return the weight of each class's true, predicted and correctly predicted rows."""
    y_true, y_pred, probabilities = predictions
    n_classes = probabilities.shape[1]
    n_correct = bincount(np.where(y_true == y_pred, y_true, n_classes), n_classes + 1)[:, :-1]
    return bincount(y_true, n_classes), bincount(y_pred, n_classes), n_correct


def _compute_class_metrics(predictions: Predictions, bincount: Bincount) -> dict[str, Array]:
    """Return each per-class score, of shape (n_draws, n_classes)."""
    n_true, n_pred, n_correct = _count_by_class(predictions, bincount)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "recall": n_correct / n_true,
            "precision": n_correct / n_pred,
            "f1": 2 * n_correct / (n_true + n_pred),
        }


def _compute_ranking_metrics(
    proba: Floats, is_positive: Bools, periods: Ints, bincount: Bincount, max_edges: int
) -> tuple[Floats, Floats, Floats]:
    """Return ROC AUC, average precision, and lift in the top decile. Ties share a rank."""
    sums = [
        _compute_ranking_sums(proba, is_positive, periods == period, bincount, max_edges)
        for period in np.unique(periods)
    ]
    concordant, pairs, precision, in_top, n_positives = np.sum(sums, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return concordant / pairs, precision / n_positives, 10 * in_top / n_positives


def _compute_ranking_sums(
    proba: Floats, is_positive: Bools, in_period: Bools, bincount: Bincount, max_edges: int
) -> Floats:
    """Return the numerators and denominators of the ranking metrics within one period."""
    edges = np.unique(-proba[is_positive & in_period])
    edges = edges[:: len(edges) // (max_edges + 1) + 1]
    # Even bins lie between two edges, and odd bins on one. The highest scores come first.
    n_higher = np.searchsorted(edges, -proba)
    bins, n_bins = 2 * n_higher + (np.append(edges, np.nan)[n_higher] == -proba), 2 * len(edges) + 1
    bin_indices = np.where(in_period, bins + n_bins * is_positive, 2 * n_bins)
    counts = as_c_contiguous(bincount(bin_indices, 2 * n_bins + 1).T)
    negatives, positives = counts[:n_bins], counts[n_bins:-1]
    n_negatives, n_positives = negatives.sum(axis=0), positives.sum(axis=0)
    concordant, precision, in_top = _scan_bins(negatives, positives, n_negatives + n_positives)
    return np.array([concordant, n_positives * n_negatives, precision, in_top, n_positives])


@exact_kernel
def _scan_bins(negatives: Floats, positives: Floats, n_rows: Floats) -> Floats:
    """Sum the concordant pairs, the positives' precisions, and the positives in the top decile.

    The counts have the shape (n_bins, n_draws).
    """
    n_bins, n_draws = positives.shape
    sums, true_positives, rows_above = np.zeros((3, n_draws)), np.zeros(n_draws), np.zeros(n_draws)
    for index in range(n_bins):
        for draw in range(n_draws):
            positive, negative = positives[index, draw], negatives[index, draw]
            total, hits = positive + negative, true_positives[draw] + positive
            n_top = min(max(n_rows[draw] / 10 - rows_above[draw], 0.0), total)
            true_positives[draw], rows_above[draw] = hits, rows_above[draw] + total
            sums[0, draw] += negative * (hits - positive / 2)
            sums[1, draw] += positive * hits / max(rows_above[draw], 1e-300)
            sums[2, draw] += positive * (n_top / max(total, 1e-300))
    return sums
