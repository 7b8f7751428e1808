import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_wine, make_blobs

from marginkit import audit_labels
from marginkit.inspection import audit


def make_rare_class_table(separation, seed):
    rng, y = np.random.default_rng(seed), (np.arange(1000) < 30).astype(int)
    return rng.normal(size=(1000, 4)) + separation / 2 * y[:, None], y


def test_duplicate_with_a_conflicting_label_ranks_first():
    result = audit_labels(np.array([[0.0], [0], [5], [6], [20], [21]]), [0, 1, 0, 0, 1, 1])
    assert result.suspicion.idxmax() == 1
    assert 0 in result.neighbors[1]
    assert 1 not in result.neighbors[1]


def test_flipped_labels_are_flagged_and_corrected_with_the_input_index():
    X, y_true = load_wine(return_X_y=True, as_frame=True)
    X.index, y_true = [f"wine {row}" for row in X.index], np.array(["007", "07", "None"])[y_true]
    mislabeled, y = [5, 20, 80, 100, 150], y_true.copy()
    y[mislabeled] = ["07", "None", "None", "007", "007"]
    result = audit_labels(X.assign(cellar=np.where(X.alcohol > 13, "deep", None)), y)
    assert list(result) == [
        "given",
        "suggested",
        "suspicion",
        "flagged",
        "neighbors",
        "error_probability",
    ]
    assert result.index.equals(X.index)
    assert result.given.tolist() == y.tolist()
    assert result.flagged.iloc[mislabeled].all()
    assert result.flagged.sum() <= 7
    assert result.suggested.iloc[mislabeled].tolist() == y_true[mislabeled].tolist()
    assert (result.given[result.neighbors["wine 5"]] == "007").sum() >= 4


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_is_not_flagged_for_being_rare(seed):
    assert not audit_labels(*make_rare_class_table(10, seed)).flagged.any()
    for separation in (0, 1, 2, 3):
        X, y = make_rare_class_table(separation, seed)
        assert audit_labels(X, y).flagged[y == 1].sum() <= 3


@pytest.mark.parametrize("seed", range(4))
def test_single_label_error_in_a_small_table_is_flagged(seed):
    X, y = make_blobs(40, centers=[[0, 0], [8, 8]], random_state=seed)
    y[0] = 1 - y[0]
    assert np.flatnonzero(audit_labels(X, y).flagged).tolist() == [0]


def test_mislabeled_group_is_held_out_and_flagged():
    X, y = make_blobs(100, centers=[[0, 0], [8, 8]], random_state=0)
    y[0], groups = 1 - y[0], np.arange(100).repeat(6)
    X = X[groups] + np.random.default_rng(0).normal(size=(600, 2)) * 1e-3
    assert audit_labels(X, y[groups], groups).flagged.tolist() == (groups == 0).tolist()


def test_a_row_without_a_label_gets_a_suggestion_only():
    X, y = make_blobs(60, centers=[[0, 0], [8, 8]], random_state=0)
    given = pd.Series(np.array(["no", "yes"])[y]).mask(np.arange(60) == 3)
    result = audit_labels(pl.DataFrame(X, schema=["a", "b"]), given)
    assert result.suggested[3] == ["no", "yes"][y[3]]
    assert np.isnan(result.suspicion[3])
    assert not result.flagged.any()
    assert 3 not in np.concatenate(result.neighbors)


def test_highest_suspicion_rows_of_a_large_table_get_exact_neighbors(monkeypatch):
    X, y = make_blobs(300, centers=[[0, 0], [8, 8]], random_state=0)
    y[0] = 1 - y[0]
    exact = audit_labels(X, y)
    monkeypatch.setattr(audit, "_MAX_SEARCH_ROWS", 50)
    monkeypatch.setattr(audit, "_N_EXACT_QUERIES", 5)
    sampled = audit_labels(X, y)
    assert sampled.neighbors[0] == exact.neighbors[0]
    assert sampled.neighbors.tolist() != exact.neighbors.tolist()


def test_neighbors_use_the_learned_column_scales():
    y = np.arange(120) % 2
    X = np.random.default_rng(0).normal(size=(120, 40))
    X[:, 0] += 8 * y
    assert (y[np.array(audit_labels(X, y).neighbors.tolist())] == y[:, None]).mean() > 0.97


def test_dates_serve_as_the_index_and_intervals_as_labels():
    X, y = make_blobs(40, centers=[[0, 0], [8, 8]], random_state=0)
    frame = pd.DataFrame(X, index=pd.date_range("2020", periods=40, unit="ns"))
    result = audit_labels(frame, pd.cut(y, 2))
    assert result.suggested.tolist() == pd.cut(y, 2).tolist()
    assert set(result.neighbors.iloc[0]) <= set(frame.index)
