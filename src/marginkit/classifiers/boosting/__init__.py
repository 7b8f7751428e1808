"""Real AdaBoost with a mixed emphasis on errors and on the boundary, fixed or chosen each round."""

from marginkit.classifiers.boosting.classifier import EmphasisBoostClassifier
from marginkit.classifiers.boosting.network import TanhNetworkRegressor

__all__ = ["EmphasisBoostClassifier", "TanhNetworkRegressor"]
