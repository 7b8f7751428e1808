import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from marginkit import LogisticClassifier, TableEncoder
from marginkit.inspection.encoded_model import EncodedModel
from marginkit.inspection.explanation import ColumnExplainer


def test_a_paired_column_contributes_nothing_where_its_substitutes_equal_its_value():
    rng = np.random.default_rng(0)
    stores, is_phone = rng.integers(150, size=3000), rng.random(3000) < 0.008
    X = pd.DataFrame({"store": stores, "channel": np.where(is_phone, "phone", "web")})
    X["store"] = "store " + X["store"].astype("str")
    X["item"] = [f"item {index}" for index in rng.integers(150, size=3000)]
    y = rng.random(3000) < rng.beta(1, 1, 150)[stores]
    encoder = TableEncoder({"store": "category", "item": "category"})
    pipeline = make_pipeline(encoder, LogisticClassifier()).fit(X, y)
    assert "channel" in encoder.decompose(X)
    model, rows = EncodedModel(pipeline), X[~is_phone][:50]
    explainer = ColumnExplainer(model, model.reference_rows)
    store, channel, _ = explainer.explain(model.encode(rows), np.ones(50, int)).contributions.T
    assert store.all()
    assert not channel.any()
