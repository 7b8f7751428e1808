"""Shared by both moving-points estimators: validation, the ensemble and its error curves."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from marginkit.classifiers.moving_points import ensemble
from marginkit.classifiers.moving_points.boundaries import concatenate_boundaries
from marginkit.classifiers.moving_points.columns import fit_scaling
from marginkit.classifiers.moving_points.training import EPOCH_ROWS, Schedule
from marginkit.core.base import LogitClassifier
from marginkit.core.holdout import (
    average_held_out_proba,
    make_internal_folds,
    resolve_groups,
)
from marginkit.core.labels import validate_training_data
from marginkit.core.splits import Fold, build_split_groups
from marginkit.core.validation import check_number, resolve_seed
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Floats, Table

_BLOCK_ROWS = 2048
_N_CALIBRATION_FOLDS = 3  # for an ensemble with a single member


class PointsClassifier(LogitClassifier):
    """A calibrated ensemble of boundaries through trained control points."""

    def _make_learner(self, schedule: Schedule, n_rows: float) -> tuple[ensemble.Learner, int]:
        """Validate the parameters, and return the learner and the number of members."""
        raise NotImplementedError

    def _compute_projection(self) -> tuple[Floats, Floats]:
        """Return the axes over the scaled columns that rows are projected on, and their offsets."""
        raise NotImplementedError

    def _compute_votes(self, projected: Floats) -> Floats:
        """Return each boundary's vote, of shape (n_boundaries, n_rows)."""
        raise NotImplementedError

    def _compute_control_points(self) -> Floats:
        """Return each boundary's control points, in its member's projected space."""
        raise NotImplementedError

    def _aggregate_votes(self, votes: Floats) -> Floats:
        """Combine the members' votes into log-odds of shape (n_subproblems, n_rows)."""
        totals = ensemble.sum_by_subproblem(votes, self.subproblem_indices_)
        return totals / len(self.member_projections_)

    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the control points. The calibration folds keep `groups` intact."""
        X, labels = validate_training_data(self, X, y, sample_weight, groups)
        self.code_matrix_ = ensemble.make_code_matrix(len(labels.classes))
        median_rows = np.median(self.code_matrix_.any(axis=1) @ np.bincount(labels.y_encoded))
        learner, n_members = self._make_learner(self._make_schedule(), float(median_rows))
        groups = resolve_groups(X, y, labels, groups)
        self.scaling_, X = fit_scaling(X)
        seed = resolve_seed(self.random_state)
        group_ids = build_split_groups(X, groups)
        n_folds = n_members if n_members > 1 else _N_CALIBRATION_FOLDS
        n_folds = min(n_folds, max(group_ids.max() + 1, 2))
        folds = make_internal_folds(group_ids, labels.y_encoded, n_folds, seed)
        if n_members == 1 or not folds:  # the only member that is kept trains on all rows
            folds, n_members = [*folds, Fold(np.arange(len(X)), np.arange(0))], 1
        members, logits = ensemble.train_ensemble(X, labels, folds, learner, seed, self.n_jobs)
        tested = labels.indices[np.concatenate([fold.test for fold in folds])]
        self.held_out_proba_ = average_held_out_proba(logits, tested, len(np.asarray(y)))
        self._store_members(members[-n_members:])
        return self

    def _store_members(self, members: list[ensemble.Member]) -> None:
        projections, boundaries, subproblems, weights, errors = zip(*members, strict=True)
        self.member_projections_ = np.array(projections)
        self.boundaries_ = concatenate_boundaries(boundaries)
        self.members_ = np.repeat(np.arange(len(members)), len(subproblems[0]))
        self.subproblem_indices_ = np.concatenate(subproblems)
        self.weights_ = np.concatenate(weights)
        axes, offsets = self._compute_projection()
        self.projection_, shifts = self.scaling_.unscale_axes(axes)
        self.offsets_ = offsets + shifts
        curves = np.concatenate(errors)
        lengths = np.isfinite(curves).sum(axis=1, keepdims=True)
        epochs = np.minimum(np.arange(lengths.max()), lengths - 1)  # pad with the final error
        self.error_curves_ = np.take_along_axis(curves, epochs, axis=1)
        self.error_curve_, self.n_iter_ = self.error_curves_.mean(axis=0), int(lengths.max()) - 1

    @property
    def control_points_(self) -> Floats:
        check_is_fitted(self)
        points = self._compute_control_points()
        inverses = np.linalg.pinv(self.member_projections_).mT
        scaled = [points[self.members_ == k] @ inverse for k, inverse in enumerate(inverses)]
        return self.scaling_.inverse_transform(np.concatenate(scaled))

    def boundary_votes(self, X: Table) -> Floats:
        """Return each boundary's vote, of shape (n_rows, n_boundaries). It is zero on the boundary.

        Within one member and one pair of classes, the votes sum to log-odds.
        """
        return self._compute_votes(self._project_rows(self._validate_predict_input(X))).T

    def _project_rows(self, X: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            projected = self.projection_ @ X.T + self.offsets_[:, None]
            if not np.vdot(projected, projected) < 1e200:  # extreme values would overflow later
                projected = np.nan_to_num(projected).clip(-1e100, 1e100)
        return np.asarray(projected)

    def _compute_logits(self, X: Floats) -> Floats:
        def score_block(block: slice) -> Floats:
            log_odds = self._aggregate_votes(self._compute_votes(self._project_rows(X[block])))
            return ensemble.couple_log_odds(log_odds, self.code_matrix_)

        n_jobs = self.n_jobs if len(X) * self.boundaries_.axes.size > 2**24 else 1
        blocks = make_row_blocks(len(X), _BLOCK_ROWS)
        return np.concatenate([*parallel_map(score_block, blocks, n_jobs)])

    def _make_schedule(self) -> Schedule:
        check_number("learning_rate", self.learning_rate, exclusive=True)
        check_number("decay", self.decay, 0, 1, exclusive=True)
        check_number("patience", self.patience, 1, integer=True)
        check_number("max_epochs", self.max_epochs, 0, 100_000, integer=True)
        check_number("batch_size", self.batch_size, 2, integer=True)
        check_number("max_step", self.max_step, exclusive=True)
        check_number("tension", self.tension)
        if self.margin != "auto":
            check_number("margin, unless 'auto',", self.margin)
        return Schedule(
            learning_rate=float(self.learning_rate),
            decay=float(self.decay),
            patience=int(self.patience),
            max_epochs=int(self.max_epochs),
            batch_size=int(self.batch_size),
            margin=-1.0 if self.margin == "auto" else float(self.margin),
            max_step=float(self.max_step),
            tension=float(self.tension),
            batches_per_epoch=max(EPOCH_ROWS // int(self.batch_size), 1),
        )
