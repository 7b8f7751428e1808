"""Registry models that accept a raw table."""

from typing import Any

import numpy as np
from scipy import sparse
lazy from sklearn.pipeline import Pipeline

from marginkit.automl.registry import make_model
from marginkit.tables import TableEncoder
from marginkit.workflow.dataset import Dataset

_MAX_ROWS_BY_INNER_FOLDS = {5: 3000, 3: 15_000, 2: np.inf}


def build_table_model(
    name: str, dataset: Dataset | None = None, seed: int | None = None, noise: str = "auto"
) -> Any:
    """Return the unfitted model `name` with its encoder, configured for `dataset` if given."""
    classifier, kinds = make_model(name), dataset.kinds if dataset else None
    parameters = classifier.get_params(deep=False)
    if seed is not None and "random_state" in parameters:
        classifier.set_params(random_state=seed)
    if "noise" in parameters:
        classifier.set_params(noise=noise)
    if dataset and "cv" in parameters:  # more rows need fewer folds to select well
        limits = _MAX_ROWS_BY_INNER_FOLDS.items()
        classifier.set_params(cv=next(cv for cv, limit in limits if len(dataset.y) <= limit))
    if dataset and sparse.issparse(dataset.X):
        if name != "svm":
            raise ValueError(
                f"The model {name!r} needs a dense table. Pass `model='svm'`, or load the dataset "
                "without `keep_sparse`."
            )
        return classifier
    if "kinds" in parameters:  # it encodes the table itself
        return classifier.set_params(kinds=kinds)
    return Pipeline([("encoder", TableEncoder(kinds)), ("classifier", classifier)])
