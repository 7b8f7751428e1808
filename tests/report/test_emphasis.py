import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline

from marginkit import EmphasisBoostClassifier, TableEncoder
from marginkit.report import EmphasisDisplay


def test_display_shows_the_rounds_of_the_requested_class():
    X, y = load_iris(return_X_y=True)
    model = EmphasisBoostClassifier(n_estimators=15, tol=None)
    pipeline = make_pipeline(TableEncoder(), model).fit(X, np.array(["$\\a$", "b", "c"])[y])
    display = EmphasisDisplay.from_estimator(pipeline, label="c", ax=Figure().subplots())
    np.testing.assert_array_equal(display.dots_.get_ydata(), model.emphases_[2])
    np.testing.assert_array_equal(display.line_.get_ydata(), model.edges_[2])

    first = EmphasisDisplay.from_estimator(pipeline, ax=Figure().subplots())
    first.figure_.draw_without_rendering()  # as mathtext, this label would not parse
    assert first.ax_.get_title().startswith("$\\a$ against the rest")
    with pytest.raises(ValueError, match="label must be one of"):
        EmphasisDisplay.from_estimator(pipeline, label="d")


def test_title_shows_the_stop_reason_of_an_empty_ensemble():
    model = EmphasisBoostClassifier(max_depth=1).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    display = EmphasisDisplay.from_estimator(model, ax=Figure().subplots())
    assert display.ax_.get_title() == "Stopped by: no edge"
