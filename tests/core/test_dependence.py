import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import roc_auc_score

import marginkit
from marginkit.core.dependence import DependentRowsWarning, detect_groups
from marginkit.core.similarity import compute_measures

ESTIMATORS = [
    "AutoClassifier",
    "ChipClassifierCV",
    "EmphasisBoostClassifier",
    "ForestClassifier",
    "GabrielClassifier",
    "LogisticClassifier",
    "MovingPointsClassifier",
]


def make_near_duplicates(
    n_sources=200, n_copies=3, n_numeric=8, n_nominal=0, jitter=0.0, n_changed=0, fraction=1.0
):
    """Return rows copied from sources with random labels, the labels, and each row's source."""
    rng = np.random.default_rng(0)
    is_copied = np.arange(n_sources) < fraction * n_sources
    sources = np.arange(n_sources).repeat(np.where(is_copied, n_copies, 1))
    numbers = rng.normal(size=(n_sources, n_numeric))[sources]
    numbers += rng.normal(0, jitter, numbers.shape)
    for _ in range(n_changed):
        columns = rng.integers(n_numeric, size=len(sources))
        numbers[np.arange(len(sources)), columns] = rng.normal(size=len(sources))
    levels = rng.choice(list("abcde"), (n_sources, n_nominal))[sources]
    X = pd.DataFrame(numbers).add_prefix("x").join(pd.DataFrame(levels).add_prefix("c"))
    return X, rng.integers(2, size=n_sources)[sources], sources


def add_timestamps(X):
    seconds = np.random.default_rng(1).choice(10**7, len(X), replace=False)
    return X.assign(time=pd.to_datetime(seconds, unit="s"))


def is_same_partition(ids, other_ids):
    return len({*zip(ids, other_ids, strict=True)}) == len({*ids}) == len({*other_ids})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"jitter": 0.01},
        {"jitter": 0.1},
        {"jitter": 0.01, "n_copies": 2},
        {"jitter": 0.01, "n_copies": 10},
        {"jitter": 0.01, "fraction": 0.1},
        {"jitter": 0.01, "n_numeric": 3},
        {"jitter": 0.1, "n_numeric": 200},
        {"jitter": 0.01, "n_numeric": 4, "n_nominal": 4},
        {"jitter": 0.01, "n_changed": 1},
        {"n_changed": 2},
        {"n_numeric": 0, "n_nominal": 10},
    ],
    ids=str,
)
def test_near_duplicates_share_a_group(options):
    X, y, sources = make_near_duplicates(**options)
    detected = detect_groups(add_timestamps(X), y, warn=False)
    is_copy = np.diff(sources) == 0
    assert np.mean(np.diff(detected.group_ids)[is_copy] == 0) > 0.97
    assert detected.group_ids.max() > 150
    assert detected.entity_column is None


@pytest.mark.parametrize("name", ["moons", "rounded", "discrete", "skewed", "small classes"])
def test_independent_rows_are_not_grouped(name):
    rng = np.random.default_rng(0)
    X, y = make_moons(2000, noise=0.2, random_state=0)
    if name == "rounded":
        X = X.round(1)
    elif name == "discrete":
        X = rng.integers(3, size=(2000, 7))
        y = X[:, :3].sum(axis=1) > 3
    elif name == "skewed":
        X = np.exp(3 * np.c_[X, rng.normal(size=(2000, 2))])
    elif name == "small classes":
        X, y = make_blobs(300, 8, centers=50, cluster_std=0.1, random_state=0)
    assert detect_groups(X, y, warn=False).groups.tolist() == list(range(len(y)))


def test_groups_depend_on_no_order_and_on_no_repetition():
    X, y, _ = make_near_duplicates(jitter=0.1)
    expected = detect_groups(X, y, warn=False).group_ids
    rows = np.random.default_rng(0).permutation(np.r_[:600, :50])
    actual = detect_groups(X.iloc[rows, ::-1], 1 - y[rows], warn=False).group_ids
    assert is_same_partition(actual, expected[rows])


def test_measures_match_their_definitions():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(40, 5)).astype(float)
    is_equal = X[:, None] == X
    expected = (np.log(is_equal.mean(axis=1))[:, None] * ~is_equal).sum(axis=2)
    off_diagonal = ~np.eye(40, dtype=bool)
    actual = compute_measures(X)["match"].similarity
    np.testing.assert_allclose(actual[off_diagonal], expected[off_diagonal], atol=1e-5)

    X = rng.permuted(np.tile(np.arange(400.0)[:, None], 5), axis=0)  # quantiles are about linear
    squares = np.sort(((X[:, None] - X) / 400) ** 2, axis=2)
    for n_trimmed in range(3):
        distances = np.exp(-compute_measures(X)[f"jitter_{n_trimmed}"].similarity)
        expected = np.sqrt(squares[..., : 5 - n_trimmed].sum(axis=2))
        np.testing.assert_allclose(np.triu(distances, 1), np.triu(expected, 1), atol=0.01)


@pytest.mark.parametrize(("n_sources", "n_copies"), [(200, 3), (12, 50)])
@pytest.mark.parametrize("dtype", ["str", "category", "Int64", "float64", "datetime64[s]"])
def test_an_entity_column_is_found_whatever_its_dtype_and_size(n_sources, n_copies, dtype):
    X, y, sources = make_near_duplicates(n_sources, n_copies, jitter=0.7)
    detected = detect_groups(X.assign(ref=pd.Series(sources * 7).astype(dtype)), y, warn=False)
    assert detected.entity_column == "ref"
    assert is_same_partition(detected.group_ids, sources)


def test_a_zip_code_is_ambiguous_and_a_smooth_number_is_a_feature():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"zip": rng.integers(100, size=2000), "age": rng.integers(80, size=2000)})
    X["fee"] = rng.normal(size=2000)
    detected = detect_groups(X, rng.normal(0, 2, 100)[X["zip"]] > rng.logistic(size=2000))
    assert (detected.describe(), detected.ambiguous_columns) == ("", ("zip",))
    detected = detect_groups(X, X["age"] > 40)
    assert (detected.describe(), detected.ambiguous_columns) == ("", ())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_held_out_scores_of_near_duplicates_are_at_chance(name):
    X, y, _ = make_near_duplicates(100, jitter=0.01)
    with pytest.warns(DependentRowsWarning, match="300 rows") as records:
        model = getattr(marginkit, name)().fit(X, y)
    assert [record.category for record in records].count(DependentRowsWarning) == 1
    is_scored = ~np.isnan(model.held_out_proba_[:, 1])
    assert roc_auc_score(y[is_scored], model.held_out_proba_[is_scored, 1]) < 0.72


def test_given_groups_replace_the_detection():
    X, y, _ = make_near_duplicates(100, jitter=0.01)
    with warnings.catch_warnings(action="error"):
        model = marginkit.GabrielClassifier().fit(X, y, groups=range(len(y)))
    assert roc_auc_score(y, model.held_out_proba_[:, 1]) > 0.95


@pytest.mark.parametrize("name", [*ESTIMATORS, "RebalancedSVC", "RebalancedSVCCV"])
def test_the_same_index_in_another_order_is_an_error(name):
    X, y, sources = make_near_duplicates(20)
    model, reordered = getattr(marginkit, name)(), X.sort_values("x0")
    with pytest.raises(ValueError, match="X and y have the same index in a different order"):
        model.fit(reordered, pd.Series(y))
    with pytest.raises(ValueError, match="X and groups have the same index"):
        model.fit(reordered, y, groups=pd.Series(sources))
