"""Censored numbers, outliers, durations, ordered categories and rare values."""

import numpy as np
import pandas as pd
import pytest

from marginkit import TableEncoder, load, save


def test_censored_numbers_give_the_limit_and_an_indicator(tmp_path):
    numbers = np.r_[0.5, 0.5, np.linspace(1, 90, 37).round(1), 100]
    texts = ["<0.50", "≤ 0.5", *map(str, numbers[2:-1]), ">100"]
    save(TableEncoder().fit({"crp": texts}), tmp_path / "model")
    encoder, uncensored = load(tmp_path / "model"), TableEncoder().fit({"crp": numbers})
    assert list(encoder.get_feature_names_out()[1:]) == ["crp (below limit)", "crp (above limit)"]
    expected = uncensored.transform({"crp": numbers})
    np.testing.assert_array_equal(
        encoder.transform({"crp": texts}), np.c_[expected, numbers == 0.5, numbers == 100]
    )
    np.testing.assert_array_equal(uncensored.transform({"crp": texts}), expected)
    assert encoder.transform({"crp": [0.5]}).tolist() == [[expected[0, 0], 0, 0]]


@pytest.mark.parametrize("bands", [["<=50", ">50"], ["<18", "18-65", ">65"]])
def test_ranges_stay_categories(bands):
    assert TableEncoder().fit({"band": bands * 10}).columns_[0].kind == "category"


@pytest.mark.parametrize("codes", [[-999], [999999], [-999, 9999, 999999], [-999] * 30])
def test_sentinel_codes_do_not_change_the_scale(codes):
    clean = np.random.default_rng(0).normal(50, 10, (600, 1))
    dirty = np.r_[clean, np.c_[codes]]
    encoder = TableEncoder().fit(dirty)
    assert 0.7 < encoder.transform(clean).std() <= 1
    assert np.abs(encoder.transform(dirty)).max() < 5
    assert np.abs(TableEncoder().fit(clean).transform(dirty)).max() < 8


def test_skewed_columns_are_not_clipped():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(size=600), rng.poisson(0.1, 600), rng.exponential(size=600) + 99]
    X[:200, 2] = 0
    np.testing.assert_allclose(TableEncoder().fit_transform(X), (X - X.mean(0)) / X.std(0))


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [("year", 1950, "number"), ("built", 1950, "number"), ("a", 18, "number"), ("a", 1, "id")],
)
def test_consecutive_measurements_are_not_counters(name, start, kind):
    rng = np.random.default_rng(0)
    table = {name: start + rng.permutation(70), "size": rng.random(70)}
    assert TableEncoder().fit(table).columns_[0].kind == kind


@pytest.mark.parametrize(
    "texts",
    [
        ["00:30:00", "01:30:00", "26:00:00"],
        ["0:30", "1:30", "26:00"],
        ["30:00", "1:30:00", "26:00:00"],
        ["30 mins", "1h 30m", "1 day 2 hours"],
        ["PT30M", "PT1H30M", "P1DT2H"],
        ["12:30 AM", "1:30 am", "1 days 02:00:00"],
    ],
)
def test_durations_are_numbers(texts):
    expected = TableEncoder().fit_transform({"wait": [30, 90, 1560, None]})
    np.testing.assert_allclose(TableEncoder().fit_transform({"wait": [*texts, "NA"]}), expected)


def test_the_century_does_not_depend_on_the_batch():
    encoder = TableEncoder().fit({"born": ["25/03/55", "15/03/69", None]})
    dates = pd.Series([pd.Timestamp("1955-03-25").date(), None], dtype="date32[pyarrow]")
    expected = encoder.transform({"born": dates})
    np.testing.assert_array_equal(encoder.transform({"born": ["25/03/55", None]}), expected)


def test_declared_categories_are_not_overruled():
    codes = np.arange(400) % 40
    table = {"product_id": pd.Categorical(codes), "serial": np.arange(400)}
    columns = TableEncoder({"serial": "category"}).fit(table).columns_
    assert [column.kind for column in columns] == ["category", "category"]


def test_ordered_categories_keep_their_order():
    levels = ["low", "medium", "high", "extreme"]
    values = pd.Categorical(["high", "low", "extreme", None] * 5, levels, ordered=True)
    features = TableEncoder().fit({"risk": values}).transform({"risk": [*levels, None, "new"]})
    np.testing.assert_allclose(features[:, 0] * 20**0.5, [-6, -2, 2, 6, 0, 0])
    assert features[:, 1].tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("frequent", [["Oslo", "Rome"], ["1", "2", "3"], ["Oslo"]])
@pytest.mark.parametrize("n_rare", [1, 4])
def test_rare_values_are_not_stored(frequent, n_rare):
    encoder = TableEncoder().fit({"city": frequent * 10 + ["Secret"] * n_rare})
    assert encoder.columns_[0].used
    assert "Secret" not in repr(vars(encoder))
