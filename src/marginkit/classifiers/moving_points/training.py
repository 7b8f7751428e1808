"""The training schedule of both learners: minibatches, learning-rate decay and early stopping."""

from math import ceil
from typing import NamedTuple

import numpy as np

from marginkit.runtime.jit import fast_kernel, inline_kernel
from marginkit.runtime.types import Floats, Ints

EPOCH_ROWS = 2048  # on a larger table, each epoch continues where the previous one stopped
_MAX_CLASS_RATIO = 8  # on a large table, more majority rows per minority row add little
_MAX_DECAYS = 3  # of the learning rate, before training stops
_MIN_IMPROVEMENT = 0.002  # the relative decrease of the loss that resets the patience counter
_MIN_MARGIN, _MAX_MARGIN = 0.25, 4.0  # in within-class standard deviations

# Indices into a training state. MARGIN is the `margin` parameter, or _AUTO_MARGIN for "auto".
LEARNING_RATE, MARGIN, STOPPED, BEST_MARGIN = range(4)
_AUTO_MARGIN, _BEST_LOSS, _N_STALLED, _N_DECAYS = range(4, 8)


class Schedule(NamedTuple):
    learning_rate: float
    decay: float
    patience: int
    max_epochs: int
    batch_size: int
    margin: float  # negative for "auto"
    max_step: float
    tension: float
    batches_per_epoch: int


def make_minibatches(
    negative_rows: Ints, positive_rows: Ints, weights: Floats, schedule: Schedule
) -> tuple[Ints, Floats]:
    """Return row indices and `y_weights` (weights times labels of -1 or 1), by batch.

    Each class fills up to half of a batch, cycling if it runs out, and has the same total weight.
    The weights of a batch sum to the effective sample size of all rows.
    """
    half_size = schedule.batch_size // 2
    n_minority, n_majority = sorted((len(negative_rows), len(positive_rows)))
    n_used = min(n_majority, max(_MAX_CLASS_RATIO * n_minority, 2 * EPOCH_ROWS))
    max_batches = (schedule.max_epochs + 1) * schedule.batches_per_epoch
    n_batches = min(ceil(n_used / half_size), max_batches)
    indices, y_weights, inverse_size = [], [], 0.0
    for sign, rows in (-1, negative_rows), (1, positive_rows):
        row_weights, size = weights[rows], min(len(rows), half_size)
        inverse_size += float(row_weights @ row_weights / row_weights.sum() ** 2)
        positions = np.arange(n_batches * size).reshape(n_batches, size) % len(rows)
        batch_weights = row_weights[positions]
        indices.append(rows[positions])
        y_weights.append(batch_weights * (sign / batch_weights.sum(axis=1, keepdims=True)))
    return np.hstack(indices), np.hstack(y_weights) * (2 / inverse_size)


@fast_kernel
def evaluate_boundary(
    displacements: Floats, y_weights: Floats, margin: float
) -> tuple[float, float, float]:
    """Return the error rate, the squared hinge loss in units of the margin, and that margin.

    `margin` is first updated twice, to minimize the loss of the rows that currently violate it.
    """
    total = errors = loss = 0.0
    for iteration in range(3):
        total = errors = loss = moment1 = moment2 = 0.0
        for i in range(len(y_weights)):
            weight = abs(y_weights[i])
            row_margin = displacements[i] if y_weights[i] > 0 else -displacements[i]
            violator_weight = weight if row_margin < margin else 0.0
            total += weight
            errors += weight if row_margin <= 0 else 0.0
            loss += violator_weight * (margin - row_margin) ** 2
            moment1 += violator_weight * row_margin
            moment2 += violator_weight * row_margin**2
        if iteration < 2:
            margin = moment2 / moment1 if moment1 > 0 else 2 * margin
            margin = min(max(margin, _MIN_MARGIN), _MAX_MARGIN)
    return errors / total, loss / total / margin**2, margin


def initialize_states(n_boundaries: int, schedule: Schedule) -> tuple[Floats, Floats]:
    """Return each boundary's training state, and its error curve filled with NaN."""
    states = np.zeros((n_boundaries, 8))
    states[:, [LEARNING_RATE, _AUTO_MARGIN, _BEST_LOSS]] = schedule.learning_rate, 2, np.inf
    return states, np.full((n_boundaries, schedule.max_epochs + 1), np.nan)


@inline_kernel
def copy_array(source: Floats, target: Floats) -> None:
    """Copy between contiguous arrays, with a loop that compiles faster than slice assignment."""
    for i in range(source.size):
        target.flat[i] = source.flat[i]


@fast_kernel
def record_epoch(
    displacements: Floats,
    y_weights: Floats,
    schedule: Schedule,
    state: Floats,
    errors: Floats,
    epoch: int,
) -> bool:
    """Set ``errors[epoch]``, update `state`, and return whether the loss is the lowest so far."""
    errors[epoch], loss, margin = evaluate_boundary(displacements, y_weights, state[_AUTO_MARGIN])
    is_best = epoch == 0 or loss < state[_BEST_LOSS]
    has_improved = loss < state[_BEST_LOSS] * (1 - _MIN_IMPROVEMENT)
    state[_N_STALLED] = 0 if has_improved else state[_N_STALLED] + 1
    if is_best:
        state[_BEST_LOSS], state[BEST_MARGIN] = loss, margin
    if state[_N_STALLED] == schedule.patience:
        state[LEARNING_RATE] *= schedule.decay
        state[_N_STALLED], state[_N_DECAYS] = 0, state[_N_DECAYS] + 1
    state[_AUTO_MARGIN], state[MARGIN] = margin, margin if schedule.margin < 0 else schedule.margin
    state[STOPPED] = state[_N_DECAYS] == _MAX_DECAYS or epoch == schedule.max_epochs
    return bool(is_best)
