"""The nearest peers of the booster, the forests and the logistic model, on one thread."""

from sklearn.ensemble import AdaBoostClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.tree import DecisionTreeClassifier


def make_adaboost(depth, rounds):
    trees = DecisionTreeClassifier(max_depth=depth)
    return AdaBoostClassifier(trees, n_estimators=rounds, random_state=0)


def make_forest(kind, n_trees=100):
    model = RandomForestClassifier if kind == "random" else ExtraTreesClassifier
    return model(n_trees, random_state=0)


def make_logistic(tuned):
    return LogisticRegressionCV(scoring="neg_log_loss") if tuned else LogisticRegression()
