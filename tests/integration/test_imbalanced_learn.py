"""Run by `make test-package`: imbalanced-learn cannot be installed beside scikit-learn 1.10."""

import numpy as np
import pytest
from imblearn.pipeline import make_pipeline
from sklearn.linear_model import LogisticRegression

from marginkit import GabrielFilter
from tests.fixtures.checks import assert_recorded_predictions, format_test_id
from tests.fixtures.write_fixtures import SAMPLING_PIPELINE, find_models


def test_filter_resamples_inside_a_pipeline():
    X, y = np.arange(12.0)[:, None], np.array(list("nnynnnyyyyyy"))
    expected = LogisticRegression().fit(np.delete(X, 2, axis=0), np.delete(y, 2))
    pipeline = make_pipeline(GabrielFilter(h=0.5), LogisticRegression()).fit(X, y)
    assert pipeline[-1].coef_ == pytest.approx(expected.coef_)


@pytest.mark.parametrize("path", find_models(SAMPLING_PIPELINE), ids=format_test_id)
def test_saved_sampling_pipeline_gives_its_recorded_predictions(path, tmp_path):
    assert_recorded_predictions(path, tmp_path)
