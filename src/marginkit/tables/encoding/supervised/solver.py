"""Sparse logistic regression of several targets, fitted to all training folds at once."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from marginkit.runtime.types import Floats, Ints

N_FOLDS = 5
_PENALTIES = (5.0, 1.5, 0.5, 0.15)
_N_ITERATIONS = 6  # for each penalty, starting from the previous solution
_MAX_LOGIT_STEP = 4.0


class Design(NamedTuple):
    """The matrix `direct + words @ word_features`.

    It stays factored, since a row has about ten times as many character n-grams as words.
    """

    direct: sparse.csr_array  # (n_rows, n_features)
    words: sparse.csr_array  # (n_rows, n_words)
    word_features: sparse.csr_array  # (n_words, n_features)

    def multiply(self, coef: Floats) -> Floats:
        product: Floats = self.direct @ coef
        if self.words.nnz:
            product += self.words @ (self.word_features @ coef)
        return product

    def transpose(self) -> Design:
        return Design(self.direct.T, self.word_features.T, self.words.T)


def concatenate_designs(designs: list[Design]) -> Design:
    """Place the designs side by side."""
    direct, words, word_features = zip(*designs, strict=True)
    return Design(
        sparse.hstack(direct, "csr"),
        sparse.hstack(words, "csr"),
        sparse.block_diag(word_features, "csr"),
    )


def fit_logistic_path(design: Design, targets: Floats, weights: Floats, folds: Ints) -> Floats:
    """Lower the L2 penalty while the held-out log loss falls.

    `targets` holds 0 and 1, with a column for each output. Return the coefficients, of shape
    (n_features, N_FOLDS + 1, n_outputs): those of the fit without each fold, then of the fit to
    all rows. They give log-odds relative to the targets' means.
    """
    solver = _Solver(design, targets, weights, folds)
    best_loss, best_coef = np.inf, solver.coef
    for penalty in _PENALTIES:
        solver.minimize_loss(penalty, _N_ITERATIONS)
        logits = select_held_out(solver.logits, folds)
        loss = weights @ (np.logaddexp(0, logits) - targets * logits).sum(axis=1, dtype=float)
        if loss >= best_loss:
            break
        best_loss, best_coef = loss, solver.coef.copy()
    return best_coef.reshape(len(best_coef), N_FOLDS + 1, -1)


def select_held_out(scores: Floats, folds: Ints) -> Floats:
    """Select, from each row's scores by all fits, those of the fit without its fold."""
    return scores.reshape(len(folds), N_FOLDS + 1, -1)[np.arange(len(folds)), folds]


class _Solver:
    """Preconditioned nonlinear conjugate gradients, in float32.

    Each column of `coef` is an independent problem: one output on one training set. Only the
    targets' means are shared, so a row's label has no other effect on its held-out score.
    """

    def __init__(self, design: Design, targets: Floats, weights: Floats, folds: Ints) -> None:
        self.design, self.transposed = design, design.transpose()
        priors = (weights @ targets + 0.5) / (weights.sum() + 1)
        prior_logits = np.log(priors / (1 - priors)).astype(np.float32)
        is_training = folds[:, None] != np.arange(N_FOLDS + 1)
        self.weights = (is_training * weights[:, None]).astype(np.float32).repeat(len(priors), 1)
        self.signs = np.tile(2 * targets.astype(np.float32) - 1, N_FOLDS + 1)
        self.logits = np.tile(prior_logits, (len(folds), N_FOLDS + 1))
        self.coef = np.zeros((design.direct.shape[1], self.logits.shape[1]), np.float32)
        squares = Design(*(matrix.power(2) for matrix in self.transposed))
        self.curvatures = squares.multiply(weights[:, None]) * np.mean(priors * (1 - priors))

    def minimize_loss(self, penalty: float, n_iterations: int) -> None:
        # The square root of the Jacobi preconditioner suits features that are strongly correlated.
        preconditioner = ((self.curvatures + penalty) ** -0.5).astype(np.float32)
        direction = previous_gradient = np.zeros_like(self.coef)
        previous_norm: Floats | float = np.inf
        for _ in range(n_iterations):
            centered_proba = np.tanh(self.logits / 2)  # 2 * probability - 1
            gradient = self.transposed.multiply((centered_proba - self.signs) * self.weights / 2)
            gradient += penalty * self.coef
            scaled = gradient * preconditioner
            norm = _dot_columns(gradient, scaled)
            momentum = np.maximum(norm - _dot_columns(previous_gradient, scaled), 0) / previous_norm
            direction = momentum * direction - scaled
            previous_gradient, previous_norm = gradient, norm + 1e-20

            change = self.design.multiply(direction)
            weighted_change = change * self.weights
            curvature = _dot_columns(weighted_change * (1 - centered_proba**2), change) / 4
            curvature += penalty * _dot_columns(direction, direction) + 1e-20
            max_step = _MAX_LOGIT_STEP / (np.abs(change).max(axis=0) + 1e-20)
            step = np.clip(-_dot_columns(gradient, direction) / curvature, -max_step, max_step)
            self.coef += step * direction
            self.logits += step * change


def _dot_columns(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", first, second))
