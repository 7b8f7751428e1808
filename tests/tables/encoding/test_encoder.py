"""TableEncoder."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.utils import estimator_checks

from marginkit import TableEncoder, load, save


@estimator_checks.parametrize_with_checks([TableEncoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "customer_id": np.arange(300) + 1000,
            "age": np.where(rng.random(300) < 0.1, np.nan, rng.integers(18, 80, 300)),
            "city": [*rng.choice(["Oslo", "Rome", "Lima"], 298), "Bern", "Graz"],
            "smokes": rng.random(300) < 0.3,
            "grade": rng.choice([2, 4], 300),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, 300), "D"),
            "comment": [f"said it was fine {n} times" for n in range(300)],
            "constant": 1.0,
            "empty": np.nan,
        }
    )


def transform_to_frame(encoder, frame):
    return pd.DataFrame(encoder.transform(frame), columns=encoder.get_feature_names_out())


def test_each_kind_of_column(table):
    encoder = TableEncoder().fit(table)
    kinds = "id number category category number date text constant empty"
    assert [column.kind for column in encoder.columns_] == kinds.split()
    assert all(column.reason for column in encoder.columns_ if not column.used)
    features = transform_to_frame(encoder, table)
    assert features.columns.tolist() == [
        *("age", "age (missing)", "city=Lima", "city=Oslo", "city=Rome", "city (other)"),
        *("smokes=True", "grade", "seen (time)", "seen (season_sin)", "seen (season_cos)"),
        "seen (weekday)",
    ]
    assert (features["age (missing)"] == table.age.isna()).all()
    assert (features["city (other)"] == table.city.isin(["Bern", "Graz"])).all()
    assert (features.grade == (table.grade == 4)).all()
    assert features.filter(like="seen").var(ddof=0).tolist() == pytest.approx(
        [1, 1 / 3, 1 / 3, 1 / 3]
    )
    assert np.corrcoef(features["seen (weekday)"], table.seen.dt.day_of_week)[
        0, 1
    ] == pytest.approx(1)


@given(arrays(float, (12, 3), elements=st.integers(-99, 99).map(float) | st.just(np.nan)))
def test_numbers_match_the_reference_implementation(X):
    X[:3] = [[-1.5], [0.25], [7.5]]
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    filled = frame.fillna(frame.median())
    features = transform_to_frame(TableEncoder().fit(frame), frame)[["a", "b", "c"]]
    np.testing.assert_allclose(features, (filled - filled.mean()) / filled.std(ddof=0), atol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales(scale):
    X = np.array([[1.0], [2], [4], [9]])
    np.testing.assert_allclose(TableEncoder().fit_transform(X * scale), (X - X.mean()) / X.std())


@pytest.mark.parametrize("values", [["yes", "no", None], [5, 9, None], ["u", None], [True, False]])
def test_two_valued_columns_stay_indicators_with_missing_values(values):
    features = TableEncoder().fit_transform(pd.DataFrame({"a": values * 6}))
    assert all(set(feature) == {0, 1} for feature in features.T)
    assert len(np.unique(features, axis=0)) == len(values)


def test_distances_do_not_depend_on_how_categories_are_spelled():
    def compute_distances(categories):
        features = TableEncoder().fit_transform(pd.DataFrame({"a": [*categories, None] * 6}))
        return np.abs(features[:, None] - features).sum(axis=2)

    np.testing.assert_array_equal(compute_distances(["a", "b"]), compute_distances(["z", "b"]))


def test_neither_order_nor_batch_matters(table):
    encoder = TableEncoder().fit(table)
    features = encoder.transform(table)
    np.testing.assert_array_equal(TableEncoder().fit(table[::-1]).transform(table), features)
    np.testing.assert_array_equal(encoder.transform(table[7:8]), features[7:8])
    other = table.iloc[:, ::-1].drop(columns="comment").assign(extra="x").rename(columns=str.upper)
    np.testing.assert_array_equal(encoder.transform(other), features)


def test_unseen_category_counts_as_infrequent(table):
    features = transform_to_frame(TableEncoder().fit(table), table[:1].assign(city="Quito"))
    assert features.filter(like="city").to_numpy().tolist() == [[0, 0, 0, 1]]


@pytest.mark.parametrize("typo", ["OSLO", "Oslo.", " Oslo ", "\uff2fslo"])
def test_typo_maps_to_the_frequent_category(table, typo):
    misspelled = table.copy()
    misspelled.loc[table.index[table.city == "Oslo"][0], "city"] = typo
    np.testing.assert_array_equal(*(TableEncoder().fit_transform(t) for t in (table, misspelled)))


def test_short_codes_and_common_spellings_stay_apart():
    frame = pd.DataFrame({"gene": ["AA"] * 18 + ["Aa", "aa"], "word": ["May", "may"] * 10})
    columns = TableEncoder(min_count=1).fit(frame).columns_
    assert [len(column.categories) for column in columns] == [3, 2]


def test_errors_name_the_column(table):
    encoder = TableEncoder().fit(table)
    with pytest.raises(ValueError, match="no column named 'age'"):
        encoder.transform(table.drop(columns="age"))
    with pytest.raises(ValueError, match="'age' holds finite numbers"):
        encoder.transform(table.assign(age=np.inf))
    dirty = table.astype({"age": object})
    dirty.loc[4, "age"] = "old"
    for method in encoder.transform, TableEncoder().fit:
        with pytest.raises(ValueError, match="'age' holds numbers, but data row 5 has 'old'"):
            method(dirty)
    with pytest.raises(ValueError, match="'x' has the decimal separator"):
        TableEncoder().fit(pd.DataFrame({"x": [f"{n}{'..,'[n % 3]}5" for n in range(30)]}))


def test_measurements_are_not_detected_as_ids():
    rng = np.random.default_rng(0)
    names = ["income", "paid", "humid", "number_of_visits"]
    frame = pd.DataFrame(rng.choice(10**6, (200, 4), replace=False), columns=names)
    assert TableEncoder().fit(frame.assign(region_id=np.arange(200) % 5)).id_columns_ == []


def test_padded_ages_are_numbers_and_postcodes_are_codes():
    frame = pd.DataFrame({"age": ["05", "34", "61"] * 5, "zip": ["02134", "10001", "00501"] * 5})
    encoder = TableEncoder().fit(frame)
    assert [column.kind for column in encoder.columns_] == ["number", "category"]
    np.testing.assert_array_equal(encoder.transform(frame.astype(int)), encoder.transform(frame))


def test_serial_dates_give_a_reason():
    frame = pd.DataFrame({"start_date": [45000, 45100, 45900], "pay": [45000, 45100, 45900]})
    assert [bool(column.reason) for column in TableEncoder().fit(frame).columns_] == [True, False]


def test_kinds_override_the_inferred_type(table):
    kinds = {"customer_id": "number", "grade": "category", "age": "id"}
    names = TableEncoder(kinds).fit(table).get_feature_names_out().tolist()
    assert {"customer_id", "grade=4"} <= set(names)
    assert "age" not in names
    with pytest.raises(ValueError, match="must be one of"):
        TableEncoder({"age": "float"}).fit(table)


def test_a_table_in_which_nothing_varies_still_gives_a_feature():
    frame = pd.DataFrame({"a": [1, 1], "b": [None, None]})
    assert TableEncoder().fit_transform(frame).tolist() == [[0], [0]]


def test_polars_and_nullable_frames_give_the_same(table):
    features = TableEncoder().fit_transform(table)
    polars = pl.from_pandas(table).with_columns(
        pl.col("seen").dt.date(), pl.col("city").cast(pl.Categorical)
    )
    for other in polars, table.convert_dtypes(), table.convert_dtypes(dtype_backend="pyarrow"):
        np.testing.assert_array_equal(TableEncoder().fit_transform(other), features)
        np.testing.assert_array_equal(TableEncoder().fit(table).transform(other), features)
    assert (
        TableEncoder().set_output(transform="polars").fit_transform(polars).shape == features.shape
    )


def test_the_input_is_not_modified(table):
    for X in table, table[["age"]].to_numpy(copy=True):
        before = pd.DataFrame(X).copy()
        TableEncoder().fit_transform(X)
        pd.testing.assert_frame_equal(pd.DataFrame(X), before)


def test_saved_and_loaded(table, tmp_path):
    encoder = TableEncoder().fit(table)
    save(encoder, tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").transform(table), encoder.transform(table)
    )


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "str"])
def test_integers_too_long_for_a_float_are_ids(dtype):
    long = pd.Series(2**60 + np.arange(200)).astype(dtype)
    frame = pd.DataFrame({"tweet": long, "mass": np.linspace(1e20, 2e20, 200)})
    frame["count"] = np.r_[2**62, np.arange(199) % 9]
    assert [column.kind for column in TableEncoder().fit(frame).columns_] == ["id", *["number"] * 2]
    assert TableEncoder({"tweet": "number"}).fit(frame).id_columns_ == []
