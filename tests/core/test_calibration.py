import numpy as np
import pytest
from scipy.special import softmax

from marginkit.core.calibration import fit_calibration


def test_calibration_recovers_a_known_slope_and_offsets():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 3))
    y_encoded = (2 * scores + [1, 0, -1] + rng.gumbel(size=scores.shape)).argmax(axis=1)
    fitted = fit_calibration(scores, y_encoded)
    assert fitted.slope == pytest.approx(2, abs=0.06)
    np.testing.assert_allclose(fitted.offsets - fitted.offsets[1], [1, 0, -1], atol=0.08)


def test_calibration_neither_reverses_a_ranking_nor_reaches_certainty():
    scores, y_encoded = np.arange(10.0), (np.arange(10) >= 5).astype(int)
    assert softmax(fit_calibration(scores, y_encoded).compute_logits(scores), axis=1).max() < 0.99
    backwards = fit_calibration(-scores, y_encoded)
    assert backwards.slope > 0
    np.testing.assert_allclose(softmax(backwards.compute_logits(scores), axis=1), 0.5, atol=0.01)
