"""Decision trees stored as arrays: one builder and one predictor for forests and for boosting."""

from marginkit.classifiers.trees.binning import Bins, bin_columns
from marginkit.classifiers.trees.prediction import Trees, join_trees, sum_leaves

__all__ = ["Bins", "Trees", "bin_columns", "join_trees", "sum_leaves"]
