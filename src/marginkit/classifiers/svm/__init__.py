"""Support vector machines with class re-balancing, up to one-class learning."""

from marginkit.classifiers.svm.classifier import RebalancedSVC
from marginkit.classifiers.svm.search import RebalancedSVCCV

__all__ = ["RebalancedSVC", "RebalancedSVCCV"]
