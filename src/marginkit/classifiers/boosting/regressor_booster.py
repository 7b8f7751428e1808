"""Boosting with any scikit-learn regressor that accepts `sample_weight`."""

from typing import Any

import numpy as np
from sklearn.base import clone

from marginkit.classifiers.boosting import booster
from marginkit.classifiers.boosting.booster import BinaryProblem, Booster, BoostingParams, Rounds
from marginkit.runtime.types import Floats, Ints


def predict_clipped(learner: Any, X: Floats) -> Floats:
    """Return a learner's outputs, clipped to [-1, 1]."""
    return np.asarray(np.clip(np.ravel(learner.predict(X)), -1.0, 1.0))


class RegressorBooster(Booster):
    """Boosts clones of a regressor. A `random_state` left at None gets a seed each round."""

    def __init__(self, problem: BinaryProblem, params: BoostingParams, X: Floats, estimator: Any):
        super().__init__(problem, params)
        self._X, self._estimator = X, estimator
        self._unseeded_params = [
            name
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        self._learners: list[Any] = []

    def get_rounds(self, n_rounds: int) -> Rounds:
        learners, edges, importances = self._learners[:n_rounds], self.edges[:n_rounds], None
        if learners and hasattr(learners[0], "feature_importances_"):
            importances = np.arctanh(edges) @ [learner.feature_importances_ for learner in learners]
        return Rounds(learners, self.emphases[:n_rounds], edges, importances)

    def _add_rounds(self, n_rounds: int) -> None:
        for _ in range(n_rounds):
            if not any(self._try_round(is_retry=i > 0) for i in range(booster.MAX_ATTEMPTS)):
                return

    def _try_round(self, is_retry: bool) -> bool:
        X, signs, params = self._X, self.problem.signs, self.params
        is_drawn = self.rng.random(len(X)) < params.subsample
        rows = np.flatnonzero(is_drawn & (self.problem.sample_weight > 0))
        if len(rows) == 0:
            return False
        is_search = is_retry or len(self.edges) % params.emphasis_every == 0
        emphases = params.emphases if is_search else self.emphases[-1:]
        distances = np.abs(emphases - booster.ADABOOST_EMPHASIS)
        if not self.margins.any():  # every emphasis gives the same weights
            emphases, distances = emphases[[distances.argmin()]], np.zeros(1)
        seeds = dict.fromkeys(self._unseeded_params, int(self.rng.integers(2**31)))
        learners = [clone(self._estimator).set_params(**seeds) for _ in emphases]
        for learner, emphasis in zip(learners, emphases, strict=True):
            weights = len(rows) * self._compute_weights(rows, emphasis)
            learner.fit(X[rows], signs[rows], sample_weight=weights)
        margins = signs * np.array([predict_clipped(learner, X) for learner in learners])
        weights = self._compute_weights(slice(None), booster.ADABOOST_EMPHASIS)
        edges = np.nan_to_num(margins @ weights)
        best = np.argmax(edges - booster.TIE_PENALTY * distances)
        if edges[best] < booster.MIN_EDGE:
            return False
        self.edges = np.append(self.edges, min(edges[best], booster.MAX_EDGE))
        self.emphases = np.append(self.emphases, emphases[best])
        self.margins += params.learning_rate * np.arctanh(self.edges[-1]) * margins[best]
        self._learners.append(learners[best])
        return True

    def _compute_weights(self, rows: Ints | slice, emphasis: float) -> Floats:
        margins = self.margins[rows]
        weights = booster.make_padded_zeros(len(margins))
        booster.fill_weights(margins, self.problem.sample_weight[rows], emphasis, out=weights)
        return weights[: len(margins)]
