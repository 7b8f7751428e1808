"""What all base learners share: the published row weights and stopping rule.

Labels are -1 and +1, and a row's *margin* is its label times the sum of the learners so far.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from marginkit.runtime import simd
from marginkit.runtime.jit import fast_kernel
from marginkit.runtime.types import Floats

EMPHASIS_GRID = np.arange(11) / 10
ADABOOST_EMPHASIS = 0.5
MIN_EDGE, MAX_EDGE = 1e-9, 1 - 1e-9
TIE_PENALTY = 1e-11  # among equal edges, this favors the emphasis nearest to Real AdaBoost's
STOPPING_WINDOW = 10  # rounds
MAX_ATTEMPTS = 10  # boosting stops when this many consecutive learners have no edge
_MIN_LOG_WEIGHT = -100.0  # squares of smaller weights would be denormal, which is slow


class BoostingParams(NamedTuple):
    emphases: Floats  # the candidates
    emphasis_every: int  # rounds between searches over the candidates
    learning_rate: float
    subsample: float


class BinaryProblem(NamedTuple):
    signs: Floats  # the labels, -1 or +1
    sample_weight: Floats  # zero for a held-out row, which is scored but never fitted
    initial_score: float
    seed: int


class Rounds(NamedTuple):
    learners: Any  # `Trees` whose leaves are already multiplied by alpha, or a list of regressors
    emphases: Floats
    edges: Floats
    importances: Floats | None  # per column


class Booster(ABC):
    """The training state of one ensemble."""

    def __init__(self, problem: BinaryProblem, params: BoostingParams) -> None:
        self.problem, self.params, self.rng = problem, params, np.random.default_rng(problem.seed)
        self.margins = problem.initial_score * problem.signs
        self.emphases, self.edges = np.empty(0), np.empty(0)
        self.stop: tuple[int, str] | None = None  # once stopped: the rounds to keep, and the reason

    def grow_to(self, n_rounds: int, tol: float | None) -> None:
        """Add rounds until there are `n_rounds`, or until boosting stops."""
        while self.stop is None and (n_before := len(self.edges)) < n_rounds:
            n_requested = min(n_rounds - n_before, STOPPING_WINDOW)
            self._add_rounds(n_requested)
            self.stop = None if tol is None else apply_stopping_rule(self.edges, tol)
            if self.stop is None and len(self.edges) < n_before + n_requested:
                self.stop = len(self.edges), "no edge"

    @abstractmethod
    def get_rounds(self, n_rounds: int) -> Rounds:
        """Return the first `n_rounds` rounds."""

    @abstractmethod
    def _add_rounds(self, n_rounds: int) -> None:
        """Add `n_rounds` rounds, or fewer if no learner has an edge."""


def make_padded_zeros(*shape: int) -> Floats:
    """Return zeros whose last axis is rounded up to a multiple of the SIMD width."""
    return np.zeros((*shape[:-1], -(-shape[-1] // simd.WIDTH_F64) * simd.WIDTH_F64))


@fast_kernel
def fill_weights(margins: Floats, sample_weight: Floats, emphasis: float, out: Floats) -> float:
    """Write row weights that sum to 1 into the padded `out`. Return the log of the normalizer.

    The published exponent, ``emphasis * (f - y)**2 - (1 - emphasis) * f**2``, is shifted by its
    constant term and its maximum, so it cannot overflow.
    """
    n_rows, n_vectors = len(margins), -(-len(margins) // simd.WIDTH_F64)
    for i in range(n_rows):
        exponent = ((2 * emphasis - 1) * margins[i] - 2 * emphasis) * margins[i]
        out[i] = exponent if sample_weight[i] > 0 else -1e300
    for i in range(n_rows, n_vectors * simd.WIDTH_F64):
        out[i] = -1e300
    maxima = first_vector = simd.load_vector(out, 0)
    for i in range(n_vectors):
        maxima = simd.vector_max(maxima, simd.load_vector(out, i))
    simd.store_vector(out, 0, maxima)  # temporarily, to reduce over its elements
    maximum, total = -1e300, 0.0
    for i in range(simd.WIDTH_F64):
        maximum = out[i] if out[i] > maximum else maximum
    simd.store_vector(out, 0, first_vector)
    for i in range(n_vectors):
        exponents = simd.vector_max(simd.load_vector(out, i) - maximum, _MIN_LOG_WEIGHT)
        simd.store_vector(out, i, simd.vector_exp(exponents))
    for i in range(n_rows):
        total += out[i] * sample_weight[i]
    for i in range(n_rows):
        out[i] *= sample_weight[i] / total
    return float(maximum + np.log(total))


def apply_stopping_rule(edges: Floats, tol: float) -> tuple[int, str] | None:
    """Return the number of rounds to keep and the reason, or None if boosting should continue.

    >>> apply_stopping_rule(np.r_[0.9, np.full(30, 0.01)], tol=0.01)
    (11, 'tol')
    """
    alpha_sums, window = np.cumsum(np.r_[0, np.arctanh(edges)]), STOPPING_WINDOW
    recent_means = (alpha_sums[window:] - alpha_sums[:-window]) / window
    should_stop = edges >= MAX_EDGE
    should_stop[window - 1 :] |= recent_means < tol * alpha_sums[window:]
    if not should_stop.any():
        return None
    last = int(should_stop.argmax())
    return last + 1, "perfect" if edges[last] >= MAX_EDGE else "tol"
