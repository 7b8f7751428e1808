"""A model's test scores on true labels, estimated from its predictions and the given labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from marginkit.core.base import logits_to_proba
from marginkit.core.calibration import fit_calibration
from marginkit.core.noise import impute_labels
from marginkit.inspection.label_errors import estimate_label_errors
from marginkit.inspection.noise import NoiseEstimate
from marginkit.inspection.reviewed import Review
from marginkit.metrics.scores import Estimate, Predictions, Scores
from marginkit.runtime.types import Floats


class TrueLabelScores(NamedTuple):
    """Estimates that rest on the noise model, unlike the scores on the given labels."""

    noise: NoiseEstimate
    overall: dict[str, Estimate]
    by_class: dict[str, list[Estimate]]

    def to_dict(self) -> dict[str, Any]:
        """Return the estimates under their JSON keys."""
        per_class = {
            label: {key: estimates[index] for key, estimates in self.by_class.items()}
            for index, label in enumerate(self.noise.class_priors.index)
        }
        return {"noise": self.noise.to_dict(), "scores": self.overall, "per_class": per_class}


def estimate_true_label_scores(
    predictions: Predictions,
    classes: list[Any],
    noise: str,
    score_predictions: Callable[[Predictions], Scores],
    review: Review | None = None,
) -> TrueLabelScores | None:
    """Score `predictions` on imputed true labels, or return None if there is no evidence.

    Each interval spans those under the noise models of lowest and highest plausible rate.
    """
    y_given = predictions.y_true
    if noise == "none" or np.bincount(y_given, minlength=len(classes)).min() == 0:
        return None
    scores = np.log(np.maximum(predictions.probabilities, 1e-15))
    proba = logits_to_proba(fit_calibration(scores, y_given).compute_logits(scores))
    errors = estimate_label_errors(proba, y_given, noise, review)
    if review is None and not errors.posterior.needs_correction:
        return None

    def score_imputed(label_proba: Floats) -> Scores:
        return score_predictions(predictions._replace(y_true=impute_labels(label_proba, y_given)))

    extremes = [errors.posterior.select_by_rate(q).compute_label_proba() for q in (0.025, 0.975)]
    results = list(map(score_imputed, [errors.label_proba, *extremes]))
    return TrueLabelScores(
        NoiseEstimate.from_errors(errors, y_given, classes),
        {key: _merge_estimates(*(r.overall[key] for r in results)) for key in results[0].overall},
        {
            key: list(map(_merge_estimates, *(r.by_class[key] for r in results), strict=True))
            for key in results[0].by_class
        },
    )


def _merge_estimates(*estimates: Estimate) -> Estimate:
    """Return the first value, with an interval that spans all the intervals."""
    values, lows, highs = np.transpose(estimates)
    return Estimate(float(values[0]), float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs)))
