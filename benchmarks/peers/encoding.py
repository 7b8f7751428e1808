"""The encoding that the peers get: standardised numbers and one-hot categories."""

from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def make_encoder(impute=True):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers if impute else "passthrough", make_column_selector(dtype_include="number")),
        (
            OneHotEncoder(handle_unknown="ignore", max_categories=30, sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
    )
