"""GabrielClassifier: two RBF networks whose centers the Gabriel graph selects."""

from marginkit.classifiers.gabriel.classifier import GabrielClassifier
from marginkit.classifiers.gabriel.explanation import Explanation

__all__ = ["Explanation", "GabrielClassifier"]
