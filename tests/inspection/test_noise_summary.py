import numpy as np
import pandas as pd

from marginkit import estimate_noise


def test_summary_states_its_assumptions_until_rows_are_reviewed():
    rng, y_true = np.random.default_rng(0), np.arange(600) % 2
    X, y = rng.normal(size=(600, 2)) + 4 * y_true[:, None], y_true ^ (rng.random(600) < 0.1)
    summary = str(estimate_noise(X, y))
    assert "if the labels are facts" in summary
    assert "Systematic errors" in summary
    for options in ({"reviewed": pd.Series(y_true[:50])}, {"noise": "none"}):
        summary = str(estimate_noise(X, y, **options))
        assert "if the labels are facts" not in summary
        assert "Systematic errors" not in summary
