"""The full model: learn the column scales, select centers, and fit two networks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import softmax

from marginkit.classifiers.gabriel.centers import (
    ROWS_PER_CENTER,
    average_center_rows,
    select_center_rows,
)
from marginkit.classifiers.gabriel.distances import compute_distances
from marginkit.classifiers.gabriel.neighbors import NeighborModel
from marginkit.classifiers.gabriel.relevance import fit_column_scales
from marginkit.classifiers.gabriel.ridge import (
    NetworkFit,
    RBFNetwork,
    TrainingTargets,
    fit_network,
    solve_network,
)
from marginkit.classifiers.gabriel.scaling import FeatureScaler, fit_scaler
from marginkit.classifiers.gabriel.scoring import compute_packed_scores, pack_network
from marginkit.core.sampling import make_stratified_order
from marginkit.core.splits import assign_stratified_folds
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Floats, Ints
lazy from marginkit.graph.nodes import Nodes, merge_duplicates
lazy from marginkit.graph.quality import measure_quality

MAX_SAMPLE_ROWS = 4000  # above this, the graph and the scales are computed on a sample
_MAX_ROWS_FOR_CLASS_CENTERS = 2000  # above this, a center's rows are chosen without their labels
_MIN_CENTERS, _MAX_CENTERS = 500, 1000
_SUBSET_SIZES = 125, 250  # all centers are used if the second count lowers the error by this:
_MIN_SUBSET_GAIN = 0.01
_MAX_GRAPH_COLUMNS = 10  # with many more, most pairs of rows are neighbors, at a cubic cost
_MIN_TINY_CENTERS = 12  # for a table with too few rows to average
_N_RELEVANCE_CENTERS = 256
_MIN_ROWS_PER_COLUMN = 30  # with fewer rows outside the largest class, the scales overfit
_N_FOLDS = 5
_CLASS_BALANCE_EXPONENT = 0.6
_BLEND_INVERSE_TEMPERATURE = 0.3


class GabrielEnsemble(NamedTuple):
    scaler: FeatureScaler
    laplace: RBFNetwork
    gaussian: RBFNetwork
    neighbors: NeighborModel | None  # in format-1 models only
    weights: Floats  # of the two networks, and of `neighbors` if it votes

    def scale_features(self, X: Floats) -> Floats:
        """Return `X` in the feature space of the Laplace network."""
        return self.scaler.transform_values(X) * self.laplace.scales

    def make_scorer(self) -> Callable[[Floats], Floats]:
        """Return `compute_scores` or, for the networks alone, its faster float32 equivalent."""
        if self.neighbors is not None:
            return self.compute_scores
        networks = list(map(pack_network, (self.laplace, self.gaussian), self.weights, strict=True))
        return partial(compute_packed_scores, scaler=self.scaler, networks=networks)

    def compute_scores(self, X: Floats) -> Floats:
        """Return a score for each class, of shape (n_rows, n_classes), in float64."""
        scores = np.zeros((len(X), len(self.laplace.bias)))
        values = self.scaler.transform_values(X)
        members: list[Any] = [self.laplace, self.gaussian, self.neighbors]
        for weight, member in zip(self.weights, members, strict=False):
            features = self.scaler.transform_ranks(X) if member is self.neighbors else values
            distances = compute_distances(features * member.scales, member.centers, member.power)
            scores += weight * member.compute_scores(distances)
        return scores


class EnsembleFit(NamedTuple):
    ensemble: GabrielEnsemble
    held_out_scores: Floats
    importances: Floats
    seed_indices: Ints  # the first row of each center
    sample_indices: Ints


def fit_ensemble(
    nodes: Nodes, group_ids: Ints | None, h: Floats, n_jobs: int | None, is_frequency_table: bool
) -> EnsembleFit:
    """Fit to `nodes`, which are held out by `group_ids`, or else one point at a time."""
    n_nodes, n_columns = nodes.X.shape
    is_large = n_nodes > MAX_SAMPLE_ROWS
    sample = np.sort(make_stratified_order(nodes.y_encoded)[:MAX_SAMPLE_ROWS])
    scaler, y_sample = fit_scaler(nodes.X[sample]), nodes.y_encoded[sample]
    values, ranks = scaler.transform_values(nodes.X), scaler.transform_ranks(nodes.X[sample])
    targets = _build_targets(nodes, nodes.points if group_ids is None and is_large else group_ids)
    sample_targets = (targets._replace(fold_ids=None) if group_ids is None else targets).take(
        sample
    )

    def fit_scales(rows: Ints) -> Floats:
        centers = make_stratified_order(y_sample[rows])[:_N_RELEVANCE_CENTERS]
        row_targets = sample_targets.take(rows)
        return fit_column_scales(values[sample[rows]], ranks[rows], row_targets, centers)

    # Scales that overfit would bias the held-out scores, so they are then also fitted per fold.
    n_minority = n_nodes - np.bincount(y_sample).max()
    scales_overfit = not is_large and n_minority < _MIN_ROWS_PER_COLUMN * n_columns
    inner_folds = _make_inner_folds(targets, y_sample) if scales_overfit else []
    all_rows = np.arange(len(sample))
    subsets = [all_rows, *(np.delete(all_rows, fold) for fold in inner_folds)]
    scales, *fold_scales = parallel_map(fit_scales, subsets, n_jobs, "Fitting column scales")
    seeds = _select_seeds(values[sample] * scales, y_sample, nodes.counts[sample], h, n_jobs)
    gaussian_scales = np.ones(n_columns) if scales_overfit else scales**0.5
    n_centers = _count_centers(n_nodes)

    # A small table needs centers within one class. Those would reveal the label of a held-out row,
    # so its held-out scores and penalties come from networks that are centered on the seeds.
    has_class_centers = n_nodes <= _MAX_ROWS_FOR_CLASS_CENTERS and not is_frequency_table
    if is_frequency_table:
        center_rows = _select_frequent_rows(nodes)
    else:
        center_rows = select_center_rows(
            values[sample] * gaussian_scales,
            seeds,
            n_centers,
            nodes.points[sample],
            None if group_ids is None else group_ids[sample],
            y_sample if has_class_centers else None,
        )
    centers = average_center_rows(
        values[sample], center_rows, 1 if is_frequency_table else _MIN_TINY_CENTERS
    )
    laplace_targets = _balance_classes(targets, nodes.y_encoded)
    members = [(laplace_targets, scales, 1), (targets, gaussian_scales, 2)]

    def fit_networks(centers: Floats, initial_levels: Sequence[int] = (0, 0)) -> list[NetworkFit]:
        def fit_member(index: int) -> NetworkFit:
            member_targets, member_scales, power = members[index]
            fit = partial(fit_network, values, centers, member_targets, member_scales)
            return fit(power=power, initial_level=initial_levels[index], n_jobs=n_jobs)

        return [*parallel_map(fit_member, range(len(members)), 1 if is_large else n_jobs)]

    if has_class_centers:
        held_out_centers = values[sample[np.sort(seeds[:n_centers])]]
        laplace, gaussian = fit_networks(held_out_centers)
    else:
        laplace, gaussian = _grow_networks(fit_networks, centers, [laplace_targets, targets])
        center_rows = center_rows[: len(laplace.network.centers)]
        held_out_centers = centers[: len(laplace.network.centers)]

    def rescore_fold(index: int) -> Floats:
        arguments = values, held_out_centers, laplace_targets, fold_scales[index]
        return fit_network(
            *arguments,
            power=1,
            penalty_level=laplace.penalty_level,
            scored_indices=inner_folds[index],
        ).held_out_scores

    fold_scores = parallel_map(rescore_fold, range(len(inner_folds)), n_jobs, "Calibrating")
    for fold, rescored in zip(inner_folds, fold_scores, strict=True):
        laplace.held_out_scores[fold] = rescored
    networks = laplace.network, gaussian.network
    if has_class_centers:
        networks = (
            solve_network(values, centers, *members[0], laplace.penalty_level),
            solve_network(values, centers, *members[1], gaussian.penalty_level),
        )
    scores = [laplace.held_out_scores, gaussian.held_out_scores]
    weights = _compute_member_weights(scores, targets)
    return EnsembleFit(
        GabrielEnsemble(scaler.drop_knots(), *networks, None, weights),
        held_out_scores=np.tensordot(weights, scores, 1),
        importances=scales * values[sample].std(axis=0),
        seed_indices=sample[center_rows[:, 0]],
        sample_indices=sample,
    )


def _grow_networks(
    fit_networks: Callable[..., list[NetworkFit]],
    centers: Floats,
    member_targets: list[TrainingTargets],
) -> list[NetworkFit]:
    """Fit on two subsets of `centers`, and on all unless the held-out error has converged."""
    if len(centers) < 2 * _SUBSET_SIZES[-1]:
        return fit_networks(centers)
    smaller = fit_networks(centers[: _SUBSET_SIZES[0]])
    larger = fit_networks(centers[: _SUBSET_SIZES[1]], [fit.penalty_level for fit in smaller])
    error_ratios = [
        targets.compute_mse(new.held_out_scores)
        / (targets.compute_mse(old.held_out_scores) + 1e-12)
        for targets, old, new in zip(member_targets, smaller, larger, strict=True)
    ]
    if np.mean(error_ratios) > 1 - _MIN_SUBSET_GAIN:
        return larger
    return fit_networks(centers, [fit.penalty_level for fit in larger])


def _count_centers(n_nodes: int) -> int:
    return int(np.clip(n_nodes // 4, _MIN_CENTERS, _MAX_CENTERS))


def _select_frequent_rows(nodes: Nodes) -> Ints:
    """Return one node per point that three or more rows share, and that is therefore their mean."""
    points, first_nodes = np.unique(nodes.points, return_index=True)
    return first_nodes[np.bincount(nodes.points, nodes.counts)[points] >= ROWS_PER_CENTER, None]


def _balance_classes(targets: TrainingTargets, y_encoded: Ints) -> TrainingTargets:
    """Upweight small classes, part of the way to equal class totals."""
    class_totals = np.bincount(y_encoded, targets.weights)
    weights = targets.weights * class_totals[y_encoded] ** -_CLASS_BALANCE_EXPONENT
    weights *= targets.weights.sum() / weights.sum()
    return targets._replace(weights=weights).subtract_mean()


def _compute_member_weights(member_scores: list[Floats], targets: TrainingTargets) -> Floats:
    """Standardize the members' scores, and favor those that correlate more with the targets."""
    weights = targets.weights / targets.weights.sum()
    centered = np.array([scores - weights @ scores for scores in member_scores])
    stds = np.sqrt(np.einsum("i,mic,mic->m", weights, centered, centered)) + 1e-9
    covariances = np.einsum("i,mic,ic->m", weights, centered, targets.values)
    correlations = covariances / stds / np.sqrt(weights @ (targets.values**2).sum(axis=1))
    inverse_temperature = _BLEND_INVERSE_TEMPERATURE * np.sqrt(min(len(weights), MAX_SAMPLE_ROWS))
    log_unexplained = np.log1p(-(correlations.clip(0, 0.999) ** 2))
    return np.asarray(softmax(-inverse_temperature * log_unexplained) / stds)


def _build_targets(nodes: Nodes, group_ids: Ints | None) -> TrainingTargets:
    y, weights = nodes.y_encoded, nodes.counts / np.median(nodes.counts)
    fold_ids = None if group_ids is None else assign_stratified_folds(group_ids, y, _N_FOLDS)
    return TrainingTargets(np.eye(y.max() + 1)[y], weights, nodes.points, fold_ids).subtract_mean()


def _make_inner_folds(targets: TrainingTargets, y_encoded: Ints) -> list[Ints]:
    """Return the node indices of three folds, or no folds if one would be empty."""
    fold_ids = targets.fold_ids
    if fold_ids is None:
        fold_ids = assign_stratified_folds(targets.point_ids, y_encoded, n_folds=3)
    folds: list[Ints] = [np.flatnonzero(fold_ids % 3 == fold) for fold in range(3)]
    return folds if len(folds[-1]) else []


def _select_seeds(X: Floats, y: Ints, counts: Floats, h: Floats, n_jobs: int | None) -> Ints:
    """Return the indices of the rows that pass the graph's filter, in a stratified random order."""
    rows = np.arange(len(X))
    if h.any():
        columns = np.sort(np.argsort(-X.std(axis=0), kind="stable")[:_MAX_GRAPH_COLUMNS])
        nodes, node_of_row = merge_duplicates(X[:, columns], y, counts)
        # At these sizes the other methods are no faster, and each takes seconds to compile.
        quality = measure_quality(nodes, None, n_jobs, method="matrix")
        rows = rows[quality.get_keep_mask(h, nodes.y_encoded)[node_of_row]]
    return rows[make_stratified_order(y[rows])]
