import numpy as np
import pandas as pd
import pytest

from marginkit import LogisticClassifier

X = [[0], [1], [8], [9]]


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([False, True], "boolean"),
        ([False, True], object),
        ([3, 7], object),
        ([2**60, 2**60 + 1], "Int64"),
        ([3, 7], "int64[pyarrow]"),
        ([pd.Interval(0, 1), pd.Interval(1, 2)], "category"),
    ],
)
def test_predictions_keep_the_label_type(labels, dtype):
    y = pd.Series(labels, dtype=dtype).repeat(2)
    predicted = LogisticClassifier().fit(X, y).predict([[0], [9]]).tolist()
    assert predicted == labels
    assert type(predicted[0]) is type(labels[0])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", np.nan, "b", "b"], "1 rows have no label"),
        (pd.Series(["a", None, "b", "b"], dtype="string"), "1 rows have no label"),
        ([1, "1", 2, 2], "all text or all numbers"),
        (pd.Series([0.5, 0.5, 1.5, 1.5], dtype=object), "continuous"),
    ],
)
def test_invalid_labels_raise(y, message):
    with pytest.raises(ValueError, match=message):
        LogisticClassifier().fit(X, y)


@pytest.mark.parametrize("weight", [1e-200, 1e200])
def test_weights_that_would_underflow_or_overflow_raise(weight):
    with pytest.raises(ValueError, match="Rescale"):
        LogisticClassifier().fit(X, [0, 0, 1, 1], sample_weight=[1, 1, weight, weight])
    with pytest.raises(ValueError, match="Rescale"):
        LogisticClassifier(class_weight={1: weight}).fit(X, [0, 0, 1, 1])
