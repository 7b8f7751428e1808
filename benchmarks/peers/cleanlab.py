"""cleanlab, fed 5-fold probabilities from one of three scikit-learn models."""

import numpy as np
from cleanlab.count import estimate_joint
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks.peers.encoding import make_encoder

MODELS = {
    "logistic regression": LogisticRegression(max_iter=1000),
    "a random forest": RandomForestClassifier(random_state=0),
    "histogram boosting": HistGradientBoostingClassifier(random_state=0),
}


def find_issues(frame, y, model="a random forest"):
    """Return each row's suspicion and flag."""
    X = make_encoder().fit_transform(frame)
    proba = cross_val_predict(MODELS[model], X, y, cv=5, method="predict_proba")
    return 1 - get_label_quality_scores(y, proba), find_label_issues(y, proba, n_jobs=1)


def audit_proba(proba, y):
    """Return each row's suspicion and flag, and the noise rate, from held-out probabilities."""
    suspicion = 1 - get_label_quality_scores(y, proba)
    return suspicion, find_label_issues(y, proba, n_jobs=1), 1 - np.trace(estimate_joint(y, proba))
