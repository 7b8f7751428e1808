"""The paper's learner: a small network of tanh units."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from marginkit.core.labels import validate_sample_weight
from marginkit.core.scaling import compute_column_moments
from marginkit.core.validation import check_number, resolve_seed
from marginkit.runtime.types import Floats, Table


class TanhNetworkRegressor(RegressorMixin, BaseEstimator):
    """One hidden layer of tanh units and a tanh output, fitted to weighted squared error.

    A fast, weak learner for `EmphasisBoostClassifier` that a model file can hold. It standardizes
    its columns, and its outputs stay within the range of the targets.

    Parameters
    ----------
    n_hidden : int, default=5
        The number of hidden units.
    n_epochs : int, default=40
        The number of full-batch steps of resilient propagation (Rprop).
    random_state : int, RandomState or None, default=None
        Seeds the initial weights. If None, the booster draws a new seed each round.

    Attributes
    ----------
    hidden_ : ndarray of shape (n_hidden, n_features + 1)
    output_ : ndarray of shape (n_hidden + 1,)
        The layers' weights, with the bias last.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [-1, 1, 1, -1]
    >>> TanhNetworkRegressor(random_state=0).fit(X, y).predict(X).round().tolist()
    [-1.0, 1.0, 1.0, -1.0]
    """

    def __init__(self, n_hidden: int = 5, n_epochs: int = 40, random_state: Any = None) -> None:
        self.n_hidden = n_hidden
        self.n_epochs = n_epochs
        self.random_state = random_state

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Fit the network."""
        check_number("n_hidden", self.n_hidden, 1, integer=True)
        check_number("n_epochs", self.n_epochs, 1, integer=True)
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        weights = validate_sample_weight(sample_weight, len(X))
        if not weights.any():
            raise ValueError("sample_weight is zero for every row. Give a row a positive weight.")
        X, y, weights = X[weights > 0], y[weights > 0].astype(float), weights[weights > 0]
        moments = compute_column_moments(X)
        self.feature_means_ = moments.minimum + moments.range * moments.mean
        self.feature_scales_ = np.where(moments.variance, moments.range * moments.variance**0.5, 1)
        self.target_center_, self.target_scale_ = float(y.max() + y.min()) / 2, float(np.ptp(y)) / 2
        targets = (y - self.target_center_) / (self.target_scale_ or 1)
        self._run_rprop(self._make_inputs(X), targets, weights / weights.max())
        return self

    def predict(self, X: Table) -> Floats:
        """Return the output for each row."""
        check_is_fitted(self)
        inputs = self._make_inputs(validate_data(self, X, dtype=np.float64, reset=False))
        activations = np.tanh(np.einsum("ij,kj->ik", inputs, self.hidden_))  # batch-independent
        sums = np.einsum("ik,k->i", activations, self.output_[:-1]) + self.output_[-1]
        return np.asarray(self.target_center_ + self.target_scale_ * np.tanh(sums))

    def _make_inputs(self, X: Floats) -> Floats:
        return np.column_stack([(X - self.feature_means_) / self.feature_scales_, np.ones(len(X))])

    def _run_rprop(self, inputs: Floats, targets: Floats, weights: Floats) -> None:
        """Give each parameter a step size, which grows while its gradient keeps its sign."""
        n_inputs, rng = inputs.shape[1], np.random.default_rng(resolve_seed(self.random_state))
        params = rng.normal(scale=n_inputs**-0.5, size=self.n_hidden * (n_inputs + 1) + 1)
        hidden, output = np.split(params, [self.n_hidden * n_inputs])  # views
        hidden = hidden.reshape(self.n_hidden, n_inputs)
        output *= 0.1
        columns = np.ascontiguousarray(inputs.T, dtype=np.float32)
        targets, weights = targets.astype(np.float32), (weights + 1e-20).astype(np.float32)
        activations = np.ones((self.n_hidden + 1, len(inputs)), dtype=np.float32)
        steps, last_signs = np.full(len(params), 0.02), np.zeros(len(params))
        for _ in range(self.n_epochs):
            np.tanh(hidden.astype(np.float32) @ columns, out=activations[:-1])
            predictions = np.tanh(output.astype(np.float32) @ activations)
            errors = weights * (predictions - targets) * (1 - predictions**2)
            hidden_gradient = ((1 - activations[:-1] ** 2) * errors) @ columns.T * output[:-1, None]
            signs = np.sign(np.concatenate([hidden_gradient.ravel(), activations @ errors]))
            is_reversed = signs * last_signs < 0
            steps = np.minimum(steps * np.where(is_reversed, 0.5, 1 + 0.2 * signs * last_signs), 1)
            last_signs = np.where(is_reversed, 0, signs)
            params -= steps * last_signs
        self.hidden_, self.output_ = hidden.copy(), output.copy()
