"""One-parameter families of transition matrices, from no noise to the most that is plausible.

A free transition matrix is poorly identified, so the noise model averages over these instead.
"""

from typing import NamedTuple

import numpy as np

from marginkit.core.targets import get_rarest_class
from marginkit.runtime.types import Floats, Ints

NOISE_TYPES = ("auto", "none", "symmetric", "missed")
_MAX_FLIP_RATE = 0.6  # of any true class
_MAX_DIAGONAL_LOSS = 0.8  # the fraction by which T[k, k] - T[j, k] may fall below 1
_MIN_PRIOR_RATIO = 0.1  # a class's true prior / its given prior


class NoiseFamilies(NamedTuple):
    """At a level from 0 to 1, family f has the transition matrix I + level * directions[f]."""

    directions: Floats  # (n_families, n_classes, n_classes), true class by given class
    log_priors: Floats


def make_noise_families(
    noise: str, proba: Floats, y_encoded: Ints, weights: Floats
) -> NoiseFamilies:
    """Return the families that `noise` allows. `proba` has the shape (n_rows, n_classes)."""
    n_classes = proba.shape[1]
    priors = np.bincount(y_encoded, weights, n_classes) / weights.sum()
    identity, ones = np.eye(n_classes), np.ones(n_classes)
    rare, common = identity[get_rarest_class(range(n_classes), priors)], identity[priors.argmax()]
    # Each entry holds the relative flip rates, the prior weight, and the log-probability of the
    # choices that were made by looking at the data.
    symmetric = [(np.outer(ones, priors), 0.3, 0.0), (np.outer(ones, ones), 0.15, 0.0)]
    missed = [(np.outer(rare, common), 0.35, 0.0)]
    other = [(np.outer(common, rare), 0.05, 0.0)]
    if n_classes == 2:
        other += [(np.outer(ones, 1 + 2 * target), 0.04, 0.0) for target in (rare, common)]
    else:
        missed += [(np.outer(rare, priors), 0.05, 0.0)]
        confusions = (proba.T**4 * weights) @ identity[y_encoded] * (1 - identity)
        largest = np.zeros_like(confusions)
        largest.flat[confusions.argmax()] = 1
        other += [
            (identity[confusions.argmax(axis=1)], 0.1, -n_classes * np.log(n_classes - 1)),
            (largest, 0.05, -np.log(n_classes * (n_classes - 1))),
        ]
    allowed = {"symmetric": symmetric, "missed": missed}.get(noise, symmetric + missed + other)
    flips, prior_weights, penalties = map(np.array, zip(*allowed, strict=True))
    log_priors = np.log(prior_weights / prior_weights.sum()) + penalties
    return NoiseFamilies(_scale_directions(flips * (1 - identity), priors), log_priors)


def _scale_directions(flips: Floats, priors: Floats) -> Floats:
    """Scale each family so that, at level 1, labels stay informative and no class is empty."""
    identity, outflows = np.eye(len(priors)), flips.sum(axis=2)
    directions = flips - outflows[:, :, None] * identity
    # The rate at which class k's given prior is explained by flips from other classes.
    inflows = priors @ flips / np.maximum((1 - priors) * priors, 1e-12)
    is_net_target = priors @ directions > 1e-12
    inverse_scales = [
        outflows / _MAX_FLIP_RATE,
        (outflows + flips.max(axis=1)) / _MAX_DIAGONAL_LOSS,
        is_net_target * inflows / (1 - _MIN_PRIOR_RATIO),
    ]
    return np.asarray(directions / np.max(inverse_scales, axis=(0, 2)).clip(1e-12)[:, None, None])
