"""pymfe's default meta-features: general, statistical, information, model and landmark."""

import warnings

import pandas as pd
from pymfe.mfe import MFE

MAX_COLUMNS = 100  # beyond this, some of its features take minutes


def extract_meta_features(X, y):
    step = -(-X.shape[1] // MAX_COLUMNS)
    with warnings.catch_warnings(action="ignore"):
        names, values = MFE(random_state=0, suppress_warnings=True).fit(X[:, ::step], y).extract()
    return pd.Series(values, names, dtype=float)
