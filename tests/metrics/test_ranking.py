import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from marginkit.metrics.ranking import compute_auc, compute_average_precision


@pytest.mark.parametrize(
    ("metric", "reference"),
    [(compute_auc, roc_auc_score), (compute_average_precision, average_precision_score)],
)
@given(seed=st.integers(0, 2**32), n_distinct=st.sampled_from([1, 3, 1000]))
def test_ranking_metrics_match_scikit_learn(metric, reference, seed, n_distinct):
    rng = np.random.default_rng(seed)
    scores, is_positive = rng.integers(0, n_distinct, (3, 30)) * 1.0, np.arange(30) % 3 == 0
    weights = rng.uniform(0.1, 3, 30)
    expected = [reference(is_positive, ranking, sample_weight=weights) for ranking in scores]
    np.testing.assert_allclose(metric(scores, is_positive, weights), expected)
