"""Gradient-boosted trees, bagged over folds: a member of `AutoClassifier`."""

from marginkit.classifiers.gradient.classifier import BaggedBoostClassifier

__all__ = ["BaggedBoostClassifier"]
