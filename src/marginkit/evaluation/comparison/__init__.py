"""Compare classifiers on one table or many."""

from marginkit.evaluation.comparison.noise import NoiseComparison
from marginkit.evaluation.comparison.result import Comparison
from marginkit.evaluation.comparison.runner import compare

__all__ = ["Comparison", "NoiseComparison", "compare"]
