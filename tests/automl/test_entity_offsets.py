import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from marginkit import AutoClassifier, load, predict_table, save


def make_visits(name, effect_size):
    """Return 6 visits by each of 150 customers, whose last 150 rows are their next visits."""
    rng = np.random.default_rng(0)
    customers, amounts = np.arange(1050) % 150, rng.normal(size=1050)
    y = rng.logistic(size=1050) < amounts + effect_size * rng.normal(size=150)[customers]
    return pd.DataFrame({name: [f"person{index}" for index in customers], "amount": amounts}), y


@pytest.mark.parametrize("name", ["buyer", "customer_id"])
def test_grouping_column_helps_on_known_entities_only(name, tmp_path):
    X, y = make_visits(name, effect_size=3)
    model = AutoClassifier(budget=0).fit(X[:900], y[:900], groups=X[name][:900])
    assert roc_auc_score(y[:900], model.held_out_proba_[:, 1]) < 0.7
    proba = model.predict_proba(X[900:])
    assert roc_auc_score(y[900:], proba[:, 1]) > 0.8
    new_proba = model.predict_proba(X[900:].assign(**{name: "stranger"}))
    assert roc_auc_score(y[900:], new_proba[:, 1]) < 0.75
    if name == "customer_id":
        np.testing.assert_array_equal(model.predict_proba(X[900:][["amount"]]), new_proba)
    save(model, tmp_path / "a.model")
    np.testing.assert_array_equal(load(tmp_path / "a.model").predict_proba(X[900:]), proba)
    X[900:].to_csv(tmp_path / "new.csv", index=False)
    predictions = predict_table(model, tmp_path / "new.csv")
    np.testing.assert_allclose(predictions["probability_True"], proba[:, 1], atol=1e-9)


def test_entities_without_an_effect_get_no_offsets():
    X, y = make_visits("buyer", effect_size=0)
    assert AutoClassifier(budget=0).fit(X, y, groups=X.buyer).entity_offsets_ is None


def test_table_of_one_high_cardinality_column():
    X, y = make_visits("store", effect_size=3)
    model = AutoClassifier(budget=0).fit(X[["store"]][:900], y[:900], groups=range(900))
    assert roc_auc_score(y[900:], model.predict_proba(X[900:])[:, 1]) > 0.8
