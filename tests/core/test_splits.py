import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import KFold

from marginkit.core.duplicates import get_duplicate_ids
from marginkit.core.splits import FewerFoldsWarning, TooFewRowsError, build_split_groups, make_folds
from tests.reference import labeled_tables, tables


@given(X=tables())
def test_duplicates_share_an_id_in_any_container(X):
    expected = np.unique(X, axis=0, return_inverse=True)[1]
    np.testing.assert_array_equal(get_duplicate_ids(X), expected)
    np.testing.assert_array_equal(get_duplicate_ids(pd.DataFrame(X)), expected)
    from_sparse = get_duplicate_ids(sparse.csr_array(X))
    np.testing.assert_array_equal(pd.factorize(from_sparse)[0], pd.factorize(expected)[0])


@pytest.mark.filterwarnings("error")
def test_duplicates_in_a_frame_of_mixed_columns():
    frame = pd.DataFrame({"a": [np.inf, 0, np.inf, -0.0, 0], "b": [np.nan, 1, np.nan, 1, np.nan]})
    assert get_duplicate_ids(frame.assign(c=list("xyxyy"))).tolist() == [2, 1, 2, 1, 0]


@pytest.mark.filterwarnings("ignore::marginkit.core.splits.FewerFoldsWarning")
@given(
    table=labeled_tables(min_rows=60, distributions=("duplicated",)),
    cv=st.sampled_from([3, KFold(3)]),
)
def test_training_rows_share_no_duplicate_or_group_with_test_rows(table, cv):
    X, y = table
    groups = np.where(np.arange(len(y)) < 6, np.arange(len(y)) // 3, np.arange(len(y)))
    folds = make_folds(X, y, cv, groups)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(y)))
    for train, test in folds:
        assert not (X[train, None] == X[test]).all(axis=2).any()
        assert not np.isin(groups[train], groups[test]).any()


def test_folds_are_stratified_and_ignore_the_order_of_rows():
    rng = np.random.default_rng(0)
    X, y, permutation = rng.normal(size=(100, 2)), np.arange(100) < 10, rng.permutation(100)
    for fold, other in zip(
        make_folds(X, y), make_folds(X[permutation], ~y[permutation]), strict=True
    ):
        assert y[fold.test].sum() == 2
        assert set(fold.test) == set(permutation[other.test])


def test_small_classes_get_fewer_folds_or_an_error_that_names_them():
    X = np.arange(13.0)[:, None]
    with pytest.warns(FewerFoldsWarning, match="3 folds instead of 5: class 'b'"):
        assert len(make_folds(X, ["a"] * 10 + ["b"] * 3)) == 3
    with pytest.raises(TooFewRowsError, match="'b' has only 1"):
        make_folds(X, ["a"] * 12 + ["b"])


@pytest.mark.parametrize("container", [list, pd.Series, pd.DataFrame])
def test_rows_without_a_group_get_distinct_ids(container):
    group_ids = build_split_groups(np.arange(4)[:, None], container(["a", np.nan, "a", np.nan]))
    assert group_ids.tolist() == [0, 1, 0, 2]
