"""The class-conditional label noise model, fitted to held-out logits."""

from marginkit.core.noise.correction import fit_correction, impute_labels
from marginkit.core.noise.families import NOISE_TYPES
from marginkit.core.noise.posterior import NoisePosterior, fit_noise_posterior

__all__ = [
    "NOISE_TYPES",
    "NoisePosterior",
    "fit_correction",
    "fit_noise_posterior",
    "impute_labels",
]
