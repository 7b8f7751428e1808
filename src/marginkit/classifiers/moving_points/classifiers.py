"""The hyperplane and spline estimators."""

from typing import Any

import numpy as np

from marginkit.classifiers.moving_points import spline as splines
from marginkit.classifiers.moving_points.base import PointsClassifier
from marginkit.classifiers.moving_points.ensemble import Learner
from marginkit.classifiers.moving_points.plane import PlaneLearner
from marginkit.classifiers.moving_points.training import Schedule
from marginkit.core.labels import ClassWeight
from marginkit.core.validation import check_choice, check_number
from marginkit.runtime.jit import as_c_contiguous
from marginkit.runtime.types import Floats

_MAX_SPLINES = 10
_ROWS_PER_SPLINE = 20


class MovingPointsClassifier(PointsClassifier):
    """Hyperplanes through control points that are moved by margin violations.

    Parameters
    ----------
    n_planes : int, default=3
        The number of planes per binary subproblem. Each is trained without one fold.
    init : {"centroid", "random"}, default="centroid"
        Start halfway between the centroids, or between two random rows with a random normal.
    voting : {"majority", "mean"}, default="majority"
        Take the median of the planes' log-odds, whose sign is the majority's, or their mean.
    margin : float or "auto", default="auto"
        Rows with a smaller signed distance, in within-class standard deviations, move the points.
        "auto" adapts it each epoch. At 0 only misclassified rows do, as published.
    tension : float, default=5.0
        Regularizes the points toward the centroid start, with the weight of this many rows.
    learning_rate : float, default=0.5
    decay : float, default=0.5
    patience : int, default=3
        After `patience` epochs without progress the rate is multiplied by `decay`. The third time,
        training stops.
    max_epochs : int, default=100
        An epoch is a pass over the table, or over its next 2,048 rows.
    batch_size : int, default=512
        The number of rows per update.
    max_step : float, default=0.5
        Steps are clipped to this length, in within-class standard deviations.
    class_weight : dict or "balanced", default=None
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    control_points_ : ndarray of shape (n_boundaries, n_points, n_features)
        In the units of X. They lie on their boundary.
    members_ : ndarray of shape (n_boundaries,)
        The member of the ensemble that each boundary belongs to.
    error_curve_ : ndarray of shape (n_iter_ + 1,)
        The balanced training error at the start and after each epoch: the mean of `error_curves_`,
        which has a row for each boundary.
    held_out_proba_ : ndarray of shape (n_rows, n_classes)
        Each training row's probabilities from the member that held it out; NaN if none did.
    n_iter_ : int

    Examples
    --------
    >>> from marginkit import MovingPointsClassifier
    >>> X, y = [[0, 0], [1, 1], [0, 2], [5, 0], [6, 1], [5, 2]], list("aaabbb")
    >>> model = MovingPointsClassifier().fit(X, y)
    >>> model.predict([[0, 1], [6, 2]]).tolist(), model.control_points_.shape
    (['a', 'b'], (3, 2, 2))
    """

    def __init__(
        self,
        n_planes: int = 3,
        *,
        init: str = "centroid",
        voting: str = "majority",
        margin: float | str = "auto",
        tension: float = 5.0,
        learning_rate: float = 0.5,
        decay: float = 0.5,
        patience: int = 3,
        max_epochs: int = 100,
        batch_size: int = 512,
        max_step: float = 0.5,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_planes = n_planes
        self.init = init
        self.voting = voting
        self.margin = margin
        self.tension = tension
        self.learning_rate = learning_rate
        self.decay = decay
        self.patience = patience
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.max_step = max_step
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _make_learner(self, schedule: Schedule, n_rows: float) -> tuple[Learner, int]:
        check_number("n_planes", self.n_planes, 1, integer=True)
        check_choice("init", self.init, ("centroid", "random"))
        check_choice("voting", self.voting, ("majority", "mean"))
        return PlaneLearner(schedule, self.init == "random"), int(self.n_planes)

    def _compute_projection(self) -> tuple[Floats, Floats]:
        """Project directly onto each plane's log-odds."""
        planes = self.boundaries_
        normals = planes.axes[:, 0] * self.weights_[:, None]
        offsets = -np.vecdot(normals, planes.origins) - planes.offsets * self.weights_
        by_member = normals.reshape(len(self.member_projections_), -1, normals.shape[1])
        return np.concatenate(by_member @ self.member_projections_), offsets

    def _compute_votes(self, projected: Floats) -> Floats:
        return projected

    def _aggregate_votes(self, votes: Floats) -> Floats:
        votes = votes.reshape(len(self.member_projections_), len(self.code_matrix_), -1)
        if self.voting == "mean":
            return np.asarray(votes.mean(axis=0))
        if len(votes) == 3:  # ten times faster than the general median
            a, b, c = votes
            return np.asarray(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))
        return np.asarray(np.median(votes, axis=0))

    def _compute_control_points(self) -> Floats:
        planes = self.boundaries_
        shifts = planes.offsets[:, None] / np.vecdot(planes.axes, planes.axes)
        return np.asarray(planes.control_points + shifts[..., None] * planes.axes)


class SplineMovingPointsClassifier(PointsClassifier):
    """Spline surfaces through control points that are moved by margin violations.

    A surface gives the coordinate along a normal axis as a sum of splines over tangent axes.
    Several coordinate frames are trained, and held-out rows select those that vote.

    Parameters
    ----------
    n_control_points : int, default=8
        The number of knots per spline.
    spline : {"cubic", "pchip"}, default="cubic"
        A clamped cubic is smoother; PCHIP never overshoots its points.
    step_scaling : {"log", "sqrt", "none"}, default="log"
        How a row's influence decreases with its distance from the nearest control point.
    n_members : int, default=3
        Sets of surfaces whose log-odds are averaged. Each is trained without one fold.
    tension : float, default=0.3
        Regularizes each point toward its neighbors, which smooths a spline where rows are few.
    learning_rate : float, default=1.0
    patience : int, default=2
    max_epochs : int, default=50
    margin, decay, batch_size, max_step, class_weight, random_state, n_jobs
        These and the previous three have the same meaning as in `MovingPointsClassifier`.

    Attributes
    ----------
    classes_, control_points_, members_, error_curve_, error_curves_, held_out_proba_, n_iter_
        As in `MovingPointsClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from marginkit import SplineMovingPointsClassifier
    >>> X, y = make_moons(600, noise=0.2, random_state=0)
    >>> SplineMovingPointsClassifier().fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.93
    True
    """

    def __init__(
        self,
        n_control_points: int = 8,
        *,
        spline: str = "cubic",
        step_scaling: str = "log",
        n_members: int = 3,
        margin: float | str = "auto",
        tension: float = 0.3,
        learning_rate: float = 1.0,
        decay: float = 0.5,
        patience: int = 2,
        max_epochs: int = 50,
        batch_size: int = 512,
        max_step: float = 0.5,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_control_points = n_control_points
        self.spline = spline
        self.step_scaling = step_scaling
        self.n_members = n_members
        self.margin = margin
        self.tension = tension
        self.learning_rate = learning_rate
        self.decay = decay
        self.patience = patience
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.max_step = max_step
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _make_learner(self, schedule: Schedule, n_rows: float) -> tuple[Learner, int]:
        check_number("n_control_points", self.n_control_points, 2, 1000, integer=True)
        check_number("n_members", self.n_members, 1, integer=True)
        check_choice("spline", self.spline, splines.SPLINES)
        check_choice("step_scaling", self.step_scaling, splines.STEP_SCALINGS)
        n_splines = int(min(max(n_rows // _ROWS_PER_SPLINE, 1), _MAX_SPLINES))
        n_points, pchip = int(self.n_control_points), self.spline == "pchip"
        scaling = splines.STEP_SCALINGS.index(self.step_scaling)
        learner = splines.SplineLearner(schedule, n_splines, n_points, pchip, scaling)
        return learner, int(self.n_members)

    def _compute_projection(self) -> tuple[Floats, Floats]:
        axes = np.concatenate(self.member_projections_)
        return axes, np.zeros(len(axes))

    def _compute_votes(self, projected: Floats) -> Floats:
        by_member = as_c_contiguous(projected.reshape(*self.member_projections_.shape[:2], -1).mT)
        displacements = splines.compute_displacements(self.boundaries_, by_member, self.members_)
        return np.asarray(displacements * self.weights_[:, None])

    def _compute_control_points(self) -> Floats:
        return splines.compute_control_points(self.boundaries_)
