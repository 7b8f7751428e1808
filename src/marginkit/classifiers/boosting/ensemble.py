"""Fit the ensemble of one class against the rest, with early stopping.

Each fold has a *validation booster*, which is fitted without that fold and scores its rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from marginkit.classifiers.boosting.booster import STOPPING_WINDOW, BinaryProblem, Booster, Rounds
from marginkit.core.splits import Fold
from marginkit.runtime.parallel import parallel_map
from marginkit.runtime.types import Floats

_PATIENCE = 30  # rounds without improvement, or a fifth of the best round if that is more
_MIN_IMPROVEMENT = 2e-5  # in log loss per row
_ROUNDS_FACTOR = 1.25  # the final booster has more rows than the others, and overfits later
_SLOPES = np.array([[0.6], [0.8], [1.0], [1.3], [1.7]], dtype=np.float32)


class EnsembleConfig(NamedTuple):
    make_booster: Callable[[BinaryProblem], Booster]
    learning_rate: float
    n_estimators: int
    tol: float | None
    folds: list[Fold]
    n_jobs: int | None


class Ensemble(NamedTuple):
    initial_score: float
    rounds: Rounds
    stop_reason: str
    oof_scores: Floats  # of the folds' test rows, concatenated


def fit_ensemble(signs: Floats, weights: Floats, config: EnsembleConfig, seed: int) -> Ensemble:
    """Boost on labels of -1 and +1."""
    initial_score = 0.0
    if config.learning_rate < 1:  # small steps would take many rounds to learn the class prior
        initial_score = float(np.log(weights[signs > 0].sum() / weights[signs < 0].sum()) / 2)
    final = config.make_booster(BinaryProblem(signs, weights, initial_score, seed))
    oof_scores: Floats = np.empty(0)
    n_rounds = config.n_estimators
    if config.folds:
        n_rounds, oof_scores = _run_early_stopping(final, config)
    final.grow_to(n_rounds, config.tol)
    reason = "n_estimators" if n_rounds == config.n_estimators else "held-out loss"
    n_rounds, reason = final.stop or (n_rounds, reason)
    return Ensemble(initial_score, final.get_rounds(n_rounds), reason, oof_scores)


def _run_early_stopping(final: Booster, config: EnsembleConfig) -> tuple[int, Floats]:
    """Return the number of rounds for `final`, and the out-of-fold scores of the best round.

    `final` grows in parallel with the validation boosters, up to the best number so far.
    """
    signs, weights, initial_score, seed = final.problem
    boosters = []
    for index, fold in enumerate(config.folds, start=1):
        fold_weights = weights * np.bincount(fold.train, minlength=len(signs))
        problem = BinaryProblem(signs, fold_weights, initial_score, seed + index)
        boosters.append(config.make_booster(problem))
    test_rows = np.concatenate([fold.test for fold in config.folds])
    initial_margins, test_weights = initial_score * signs[test_rows], weights[test_rows]
    best_loss, best_margins = np.inf, initial_margins
    n_rounds = best_round = n_final_rounds = 0
    while n_rounds < config.n_estimators:
        n_rounds = min(n_rounds + STOPPING_WINDOW, config.n_estimators)
        tasks = [partial(final.grow_to, n_final_rounds)]
        tasks += [partial(booster.grow_to, n_rounds) for booster in boosters]
        # Boosters are updated in place, so they must stay in this process.
        list(parallel_map(lambda grow: grow(config.tol), tasks, config.n_jobs, threads_only=True))
        pairs = zip(boosters, config.folds, strict=True)
        margins = np.concatenate([booster.margins[fold.test] for booster, fold in pairs])
        loss = _compute_validation_loss(margins, initial_margins, test_weights)
        if config.tol is None or loss < best_loss - _MIN_IMPROVEMENT:
            best_loss, best_margins, best_round = loss, margins, n_rounds
            n_final_rounds = min(int(n_rounds * _ROUNDS_FACTOR), config.n_estimators)
        elif n_rounds >= best_round + max(_PATIENCE, best_round / 5):
            break
    return n_final_rounds, best_margins * signs[test_rows]


def _compute_validation_loss(margins: Floats, initial: Floats, weights: Floats) -> float:
    """Return the lowest log loss over `_SLOPES`, since calibration will correct the slope."""
    logits = -2 * (_SLOPES * (margins - initial).astype(np.float32) + initial.astype(np.float32))
    losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.minimum(np.abs(logits), 30)))
    return float(np.einsum("ki,i->k", losses, weights).min() / weights.sum())
