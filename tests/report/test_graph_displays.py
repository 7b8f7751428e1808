import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs, make_moons

from marginkit import ChipClassifier, ChipClassifierCV, GabrielFilter, LogisticClassifier
from marginkit.report import GraphDisplay, QualityDisplay, ThresholdGridDisplay


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_graph_shows_support_edges_and_escapes_labels():
    X, y = make_blobs(90, cluster_std=2, random_state=0)
    frame, y = pd.DataFrame(X, columns=["$a^$", "b"]), np.array(["$x_$", "_y", "z"])[y]
    model = ChipClassifier().fit(frame, y)
    display = GraphDisplay.from_estimator(model, frame, pd.DataFrame(y), grid_resolution=20)
    drawn = {segment.tobytes() for segment in display.support_edges_.get_segments()}
    assert drawn == {segment.tobytes() for segment in X[model.support_edges_]}
    assert "_y" in [text.get_text() for text in display.ax_.get_legend().get_texts()]
    display.figure_.canvas.draw()


def test_quality_bars_are_at_thresholds():
    X, y = make_moons(80, noise=0.3, random_state=0)
    fitted = GabrielFilter({0: 0.5, 1: 1.1}).fit(X, y)
    bars = QualityDisplay.from_estimator(fitted, y).thresholds_.get_segments()
    assert [bar[0, 0] for bar in bars] == fitted.thresholds_.tolist()


def test_grid_marks_best_point():
    model = ChipClassifierCV(hs=5).fit(*make_moons(80, noise=0.3, random_state=0))
    display = ThresholdGridDisplay.from_estimator(model)
    column, row = display.ax_.lines[0].get_xydata()[0].astype(int)
    assert display.image_.get_array()[row, column] == model.cv_scores_.max()


def test_wrong_model_or_rows_raise():
    X, y = make_blobs(60, n_features=3, random_state=0)
    with pytest.raises(ValueError, match="two columns"):
        GraphDisplay.from_estimator(ChipClassifier().fit(X, y), X, y)
    with pytest.raises(ValueError, match="60 labels"):
        QualityDisplay.from_estimator(GabrielFilter().fit(X, y), y[:5])
    with pytest.raises(ValueError, match="two classes"):
        ThresholdGridDisplay.from_estimator(ChipClassifierCV(hs=2).fit(X, y))
    with pytest.raises(TypeError, match="needs a ChipClassifier"):
        GraphDisplay.from_estimator(LogisticClassifier().fit(X, y), X, y)
