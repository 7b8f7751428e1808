"""Training of the ensemble: one set of boundaries for each member and binary subproblem.

Each member is trained without one fold, whose rows select the frames and calibrate the votes.
"""

from itertools import batched, combinations, product
from typing import NamedTuple

import numpy as np

from marginkit.classifiers.moving_points.boundaries import (
    PointBoundaries,
    TrainingResult,
    concatenate_boundaries,
)
from marginkit.classifiers.moving_points.columns import MAX_DIMENSIONS, fit_projection
from marginkit.classifiers.moving_points.frames import Geometry, compute_geometries
from marginkit.classifiers.moving_points.plane import PlaneLearner
from marginkit.classifiers.moving_points.spline import SplineLearner
from marginkit.classifiers.moving_points.training import evaluate_boundary, make_minibatches
from marginkit.core.calibration import fit_calibration
from marginkit.core.labels import Labels
from marginkit.core.splits import Fold
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Bools, Floats, Ints

Learner = PlaneLearner | SplineLearner

_MAX_PAIRWISE_CLASSES = 10  # one-vs-one up to this many classes, then one-vs-rest
_N_SELECTION_ROUNDS = 5
_MAX_VOTE = 3.0  # in margins; an outlier far beyond this would flatten the calibration
_MIN_PARALLEL_ROWS = 2000  # on smaller tables, threads only contend for the GIL


class FoldData(NamedTuple):
    projection: Floats  # (n_dimensions, n_columns)
    X: Floats  # all rows, projected
    train: Ints  # shuffled
    geometries: list[Geometry]  # by subproblem


class Member(NamedTuple):
    """Boundaries sorted by subproblem, in which their weighted displacements sum to log-odds."""

    projection: Floats
    boundaries: PointBoundaries
    subproblems: Ints  # the index of each boundary's subproblem
    weights: Floats
    errors: Floats


def make_code_matrix(n_classes: int) -> Bools:
    """Return masks of the negative and positive classes, of shape (n_subproblems, 2, n_classes)."""
    identity = np.eye(n_classes, dtype=bool)
    if n_classes > _MAX_PAIRWISE_CLASSES:
        return np.stack([~identity, identity], axis=1)
    return np.asarray(identity[list(combinations(range(n_classes), 2))])


def couple_log_odds(log_odds: Floats, code_matrix: Bools) -> Floats:
    """Return class logits: a class's probability is 1 / (1 + the sum of the odds against it)."""
    if len(code_matrix) == 1:
        return np.column_stack([-log_odds[0] / 2, log_odds[0] / 2])
    if code_matrix.shape[2] > _MAX_PAIRWISE_CLASSES:
        return np.asarray(-np.logaddexp(0, -log_odds.T))
    odds = np.exp(np.minimum(np.maximum(log_odds.T, -600), 600))
    return np.asarray(-np.log1p(odds @ code_matrix[:, 0] + (1 / odds) @ code_matrix[:, 1]))


def sum_by_subproblem(votes: Floats, indices: Ints) -> Floats:
    """Sum votes of shape (n_boundaries, n_rows) by their sorted subproblem `indices`."""
    return np.asarray((np.arange(indices[-1] + 1)[:, None] == indices) @ votes)


def train_ensemble(
    X: Floats, labels: Labels, folds: list[Fold], learner: Learner, seed: int, n_jobs: int | None
) -> tuple[list[Member], Floats]:
    """Return one member per fold, and the logits of the folds' concatenated test rows."""
    y, weights = labels.y_encoded, labels.weights
    code_matrix = make_code_matrix(len(labels.classes))
    n_jobs = n_jobs if len(X) >= _MIN_PARALLEL_ROWS or n_jobs == 0 else 1
    fold_of_row = np.full(len(X), len(folds) - 1)  # a row that no fold tests is scored in-sample
    for fold_index, fold in enumerate(folds):
        fold_of_row[fold.test] = fold_index

    def prepare_fold(fold_index: int) -> FoldData:
        train = np.random.default_rng([seed, fold_index]).permutation(folds[fold_index].train)
        if X.shape[1] > MAX_DIMENSIONS:
            projection = fit_projection(X[train], y[train], weights[train])
            projected: Floats = X @ projection.T
        else:
            projection, projected = np.eye(X.shape[1]), X
        X_train = projected.take(train, axis=0)
        geometries = compute_geometries(X_train, y[train], weights[train], code_matrix)
        return FoldData(projection, projected, train, geometries)

    def train_subproblem(job: tuple[int, int]) -> tuple[TrainingResult, Ints, Floats]:
        problem, fold_index = job
        _, projected, train, geometries = fold_data[fold_index]
        negative, positive = (train[mask] for mask in code_matrix[problem].take(y[train], axis=1))
        indices, y_weights = make_minibatches(negative, positive, weights, learner.schedule)
        geometry, reference = geometries[problem], fold_data[0].geometries[problem]
        batches = projected.take(indices, axis=0)
        batches -= geometry.origin
        job_seed = seed + problem * len(folds) + fold_index
        result = learner.train_boundaries(geometry, reference, batches, y_weights, job_seed)
        test = np.flatnonzero((fold_of_row == fold_index) & code_matrix[problem].any(axis=0)[y])
        votes = learner.compute_displacements(result.boundaries, projected.take(test, axis=0))
        return result, test, votes / result.margins[:, None]

    fold_data = list(parallel_map(prepare_fold, range(len(folds)), n_jobs))
    jobs = list(product(range(len(code_matrix)), range(len(folds))))
    outputs = parallel_map(train_subproblem, jobs, n_jobs, "Moving points")
    results, calibrations = [], []
    for problem, by_fold in enumerate(batched(outputs, len(folds), strict=True)):
        fold_results, tests, votes = zip(*by_fold, strict=True)
        rows, (_, is_positive) = np.concatenate(tests), code_matrix[problem]
        results.append(fold_results)
        calibrations.append(_calibrate_votes(np.hstack(votes), is_positive[y[rows]], weights[rows]))

    frame_weights, thresholds = map(np.array, zip(*calibrations, strict=True))
    members, logits = [], []
    for fold, data, *member_results in zip(folds, fold_data, *results, strict=True):
        member = _build_member(data.projection, member_results, frame_weights, thresholds)
        displacements = learner.compute_displacements(member.boundaries, data.X.take(fold.test, 0))
        log_odds = sum_by_subproblem(displacements * member.weights[:, None], member.subproblems)
        members.append(member)
        logits.append(couple_log_odds(log_odds, code_matrix))
    return members, np.concatenate(logits)


def _calibrate_votes(votes: Floats, is_positive: Bools, weights: Floats) -> tuple[Floats, float]:
    """Return each frame's weight in log-odds, and the mean vote at which the log-odds are zero."""
    y = is_positive.astype(np.intp)
    fractions = _select_frames(votes, weights * (np.array([-1, 1]) / np.bincount(y, weights))[y])
    slope, offsets = fit_calibration(np.clip(fractions @ votes, -_MAX_VOTE, _MAX_VOTE), y, weights)
    slope = max(slope, 1e-9)  # zero if all rows are identical
    return slope * fractions, (offsets[0] - offsets[1]) / slope


def _select_frames(votes: Floats, y_weights: Floats) -> Floats:
    """Return frame weights from greedy ensemble selection, with replacement, on held-out votes."""
    if len(votes) == 1:
        return np.ones(1)
    counts, total = np.zeros(len(votes)), np.zeros(len(y_weights))
    for size in range(1, _N_SELECTION_ROUNDS + 1):
        evaluations = (evaluate_boundary(mean, y_weights, 1.0) for mean in (total + votes) / size)
        best = np.argmin([loss for _, loss, _ in evaluations])
        counts[best] += 1
        total += votes[best]
    return counts / _N_SELECTION_ROUNDS


def _build_member(
    projection: Floats, results: list[TrainingResult], frame_weights: Floats, thresholds: Floats
) -> Member:
    """Keep the boundaries of the selected frames, shifted to where the log-odds are zero."""
    selected = np.flatnonzero(frame_weights)
    problems = selected // frame_weights.shape[1]
    parts, *arrays = zip(*results, strict=True)
    margins, errors = (np.concatenate(array)[selected] for array in arrays)
    boundaries = concatenate_boundaries(parts).select_boundaries(selected)
    shifted = boundaries._replace(offsets=thresholds[problems] * margins)
    return Member(projection, shifted, problems, frame_weights.flat[selected] / margins, errors)
