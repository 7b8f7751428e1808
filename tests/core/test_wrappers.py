import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from marginkit import ThresholdClassifier
from marginkit.core.wrappers import unwrap_classifier


def test_unwrap_classifier_descends_through_nested_wrappers():
    threshold = ThresholdClassifier(make_pipeline(StandardScaler(), GaussianNB()))
    model = make_pipeline(StandardScaler(), threshold)
    with pytest.raises(NotFittedError):
        unwrap_classifier(model)
    model.fit(np.arange(20.0)[:, None], np.arange(20) // 10)
    assert unwrap_classifier(model) is threshold.estimator_[-1]
