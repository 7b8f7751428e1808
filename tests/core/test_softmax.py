import numpy as np
import pytest
from scipy.special import log_softmax

from marginkit.core.softmax import compute_log_loss


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("scale", [1, 1000])
def test_log_loss_matches_scipy(n_classes, scale):
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(0, scale, (n_classes, 40)), rng.random(40)
    targets = np.eye(n_classes)[:, rng.integers(n_classes, size=40)]
    log_proba = log_softmax(logits, axis=0)
    expected = -weights @ (targets * log_proba).sum(axis=0)
    if n_classes == 2:  # one row of log-odds
        logits, targets, log_proba = np.diff(logits, axis=0), targets[1:], log_proba[1:]
    loss, proba = compute_log_loss(logits, targets, weights)
    assert loss == pytest.approx(expected)
    np.testing.assert_allclose(proba, np.exp(log_proba), atol=1e-12)
