"""The CatBoost models behind `catboost.CatBoost`. Only the isolated environment imports this."""

import pandas as pd
from catboost import CatBoostClassifier

from benchmarks.peers.encoding import make_encoder

MIN_TEXT_WORDS = 4


class OneHotCatBoost:
    def __init__(self, thread_count):
        self.model = CatBoostClassifier(
            verbose=0, allow_writing_files=False, thread_count=thread_count
        )

    def fit(self, X, y):
        self.encoder = make_encoder(impute=False).fit(pd.DataFrame(X))
        self.model.fit(self.encode_table(X), y)

    def predict(self, X):
        return self.model.predict(self.encode_table(X))

    def predict_proba(self, X):
        return self.model.predict_proba(self.encode_table(X))

    def encode_table(self, X):
        return self.encoder.transform(pd.DataFrame(X))


class NativeCatBoost(OneHotCatBoost):
    """Strings are `text_features` if they are long and varied, and else `cat_features`."""

    def fit(self, X, y):
        self.string_columns = list(X.select_dtypes(exclude="number"))
        X = self.encode_table(X)
        text_columns = [
            name
            for name in self.string_columns
            if X[name].str.split().str.len().mean() >= MIN_TEXT_WORDS
            and X[name].nunique() > len(X) / 10
        ]
        category_columns = [name for name in self.string_columns if name not in text_columns]
        self.model.fit(X, y, cat_features=category_columns, text_features=text_columns or None)

    def encode_table(self, X):
        strings = X[self.string_columns].astype(object).fillna("").astype(str)
        return X.assign(**strings)
