import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact, ks_2samp
from sklearn.pipeline import make_pipeline

from marginkit import LogisticClassifier, TableEncoder, detect_drift, load, predict_table, save
from marginkit.inspection.drift import compute_p_values
from marginkit.workflow.drift import make_drift_monitor
from tests.fixtures.write_fixtures import FIXTURES, make_orders

pytestmark = pytest.mark.filterwarnings("ignore::marginkit.DiagnosticWarning")


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    words = np.array([f"w{index}x" for index in range(2000)])
    return pd.DataFrame(
        {
            "fee": rng.lognormal(3, 0.6, n_rows),
            "balance": rng.normal(size=n_rows),
            "is_member": (rng.random(n_rows) < 0.97).astype(int),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows),
            "city": [f"city {index}" for index in rng.zipf(1.3, n_rows) % 300],
            "joined": np.datetime64("2020-01-01") + rng.integers(0, 700, n_rows).astype("m8[D]"),
            "comment": [" ".join(row) for row in words[rng.zipf(1.4, (n_rows, 8)) % 2000]],
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    X = make_table(1500, 0)
    encoder = TableEncoder({"comment": "text", "city": "category"})
    model = make_pipeline(encoder, LogisticClassifier()).fit(X, X["balance"] > 1)
    save(model, path := tmp_path_factory.mktemp("drift") / "m.model")
    return load(path)


def test_samples_of_the_training_distribution_rarely_raise_an_alarm(model):
    population = make_table(10_000, 1)
    tables = [population[start : start + 200] for start in range(0, 8000, 200)]
    assert sum(detect_drift(model, table)["drifted"].any() for table in tables) <= 2
    drift = detect_drift(model, population)
    assert drift.index.tolist() == population.columns.tolist()
    assert not drift["drifted"].any()


@pytest.mark.parametrize(
    ("column", "transform", "change"),
    [
        ("fee", lambda x: 1.4 * x, "median 19.86 to 27"),
        ("fee", lambda x: x.mask(x.index % 5 == 0), "missing 0% to 20%"),
        ("fee", lambda x: x * np.nan, "missing 0% to 100%"),
        ("balance", lambda x: 1.4 * x, "values in ["),
        ("is_member", lambda x: x * (x.index % 5 > 0), "3% to 2"),
        ("plan", lambda x: x.mask(x.index % 3 == 0, "pro"), "'pro' 3"),
        ("plan", lambda x: x.mask(x.index % 3 == 0, "gold"), "other values 0% to 33%"),
        ("city", lambda x: "new " + x, "100%"),
        ("joined", lambda x: x + pd.Timedelta(days=364), "to 2021-12"),
        ("comment", lambda x: x.str.replace("w", "v"), "frequent words"),
        ("comment", lambda x: x + " " + x, "median length"),
    ],
)
def test_only_the_changed_column_is_named(model, column, transform, change):
    table = make_table(1000, 2)
    drift = detect_drift(model, table.assign(**{column: transform(table[column])}))
    assert drift.index[drift["drifted"]].tolist() == [column]
    assert change in drift.loc[column, "change"]


def test_the_effect_size_is_near_the_kolmogorov_smirnov_distance(model):
    table = make_table(1000, 2).eval("fee = 1.4 * fee")
    expected = ks_2samp(make_table(1500, 0)["fee"], table["fee"]).statistic
    assert detect_drift(model, table)["effect_size"]["fee"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("counts", [(50, 100, 70, 100), (250, 5000, 14, 100), (3, 900, 20, 1000)])
def test_p_values_are_near_those_of_fishers_test(counts):
    a, n, b, m = counts
    expected = fisher_exact([[a, n - a], [b, m - b]]).pvalue
    assert 0.5 < compute_p_values(*np.array(counts)) / expected < 2.5


def test_the_result_does_not_depend_on_batches_and_the_sample_is_bounded(model):
    table, monitor = make_table(9000, 3).eval("fee = 1.4 * fee"), make_drift_monitor(model)
    for start in range(0, len(table), 2000):
        monitor.add_batch(table[start : start + 2000])
    assert monitor.values.shape[1] == 5000
    pd.testing.assert_frame_equal(monitor.test_columns(), drift := detect_drift(model, table))
    assert predict_table(model, table).attrs["drift"] == drift.reset_index().to_dict("records")


def test_no_training_value_of_a_continuous_column_is_stored(model):
    stored = model[0].distributions_
    values = np.append(stored.bounds, stored.medians)
    fees = make_table(1500, 0)["fee"].to_numpy()
    assert not np.isclose(values[:, None], fees, rtol=3e-7, atol=0).any()


def test_a_model_that_was_fitted_on_an_array_is_checked():
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = make_pipeline(TableEncoder(), LogisticClassifier()).fit(X, X[:, 0] > 0)
    assert detect_drift(model, np.add(X, [0, 1]))["drifted"].to_dict() == {"x0": False, "x1": True}


def test_a_format_1_model_asks_to_be_retrained():
    with pytest.raises(ValueError, match="Retrain it"):
        detect_drift(load(FIXTURES / "format_1" / "gabriel.model"), make_orders(45, seed=1))


@pytest.mark.parametrize("factor", [0.6, 1, 1.4])
def test_a_rescaled_column_of_mostly_zeros_is_named(factor, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"refund": rng.lognormal(3, 0.4, 6000), "age": rng.normal(size=6000)})
    X["refund"] *= rng.random(6000) < 0.1
    train, table = X[:5000], X[5000:].eval(f"refund = {factor} * refund")
    model = make_pipeline(TableEncoder(), LogisticClassifier()).fit(train, train["age"] > 0)
    save(model, tmp_path / "m.model")
    drift = detect_drift(load(tmp_path / "m.model"), table)
    assert drift["drifted"].tolist() == [factor != 1, False]
    assert drift.loc["refund", "change"].startswith("median nonzero value") == (factor != 1)
