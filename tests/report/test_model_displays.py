import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs, make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from marginkit import (
    MovingPointsClassifier,
    RebalancedSVCCV,
    SplineMovingPointsClassifier,
    ThresholdClassifier,
)
from marginkit.report import BalanceDisplay, ControlPointsDisplay, ConvergenceDisplay

X, Y = make_moons(120, noise=0.2, random_state=0)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_balance_lines_match_cv_scores_through_wrappers(ax):
    search = RebalancedSVCCV(balances=[-1, 0, 1], Cs=[1, 100])
    model = ThresholdClassifier(make_pipeline(StandardScaler(), search)).fit(X, Y)
    lines = BalanceDisplay.from_estimator(model, ax=ax).lines_
    assert np.array_equal([line.get_ydata() for line in lines], model.estimator_[-1].cv_scores_.T)


def test_the_convergence_line_is_the_error_curve(ax):
    model = SplineMovingPointsClassifier().fit(X, Y)
    line = ConvergenceDisplay.from_estimator(model, ax=ax).line_
    assert np.allclose(line.get_ydata(), model.error_curve_)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("estimator_class", [MovingPointsClassifier, SplineMovingPointsClassifier])
def test_control_points_are_drawn_and_labels_are_not_parsed_as_mathtext(
    estimator_class, n_classes, ax
):
    rows, y_encoded = make_blobs(90, centers=n_classes, random_state=0)
    frame, y = (
        pd.DataFrame(rows, columns=[r"$\bad$", "b"]),
        np.array([r"$\x$", "y", "z"])[y_encoded],
    )
    model = estimator_class().fit(frame, y)
    display = ControlPointsDisplay.from_estimator(model, frame, y, grid_resolution=20, ax=ax)
    expected = model.control_points_[model.members_ == 0].reshape(-1, 2)
    assert np.allclose(display.points_.get_offsets(), expected)
    assert len(ax.get_legend().get_texts()) == n_classes + 1
    display.figure_.savefig(io.BytesIO(), dpi=20)


def test_unsupported_models_raise(ax):
    wide = np.column_stack([X, X[:, 0] ** 2])
    model = MovingPointsClassifier().fit(wide, Y)
    with pytest.raises(ValueError, match="two columns"):
        ControlPointsDisplay.from_estimator(model, wide, ax=ax)
    with pytest.raises(TypeError, match="needs a RebalancedSVCCV"):
        BalanceDisplay.from_estimator(model, ax=ax)
