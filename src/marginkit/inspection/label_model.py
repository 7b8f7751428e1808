"""Held-out probabilities and the noise model of a raw table's labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_consistent_length, column_or_1d

from marginkit.classifiers.gabriel import GabrielClassifier
from marginkit.core.dependence import detect_groups
from marginkit.core.holdout import select_weighted_groups
from marginkit.core.labels import encode_labels
from marginkit.core.noise import NOISE_TYPES
from marginkit.core.validation import check_choice, check_row_order
from marginkit.inspection.label_errors import LabelErrors, estimate_label_errors
from marginkit.inspection.reviewed import Review, encode_review
from marginkit.runtime.types import Floats, Ints, Table
from marginkit.tables import TableEncoder, to_frame


class LabelModel(NamedTuple):
    """What the audit and the noise estimate share. The last three fields cover labeled rows."""

    given: pd.Series  # with the index of the input
    classes: pd.Series  # in the dtype of `given`
    classifier: GabrielClassifier
    features: Floats
    proba: Floats  # of the given labels; held out for the labeled rows
    labeled_indices: Ints
    y_encoded: Ints
    review: Review
    errors: LabelErrors


def fit_label_model(
    X: Table,
    y: Any,
    groups: Any = None,
    noise: str = "auto",
    reviewed: Any = None,
    kinds: Mapping[str, str] | None = None,
    n_jobs: int | None = -1,
) -> LabelModel:
    """Fit a classifier to the labeled rows, then the noise model to its held-out probabilities."""
    check_choice("noise", noise, NOISE_TYPES)
    if sparse.issparse(X):
        raise ValueError("X must be a dense table, not a sparse matrix. Pass X.toarray().")
    check_consistent_length(X, y, groups)
    check_row_order(X=X, y=y, groups=groups)
    frame = to_frame(X)[0]
    index = y.index if isinstance(y, pd.Series) and not isinstance(X, pd.DataFrame) else frame.index
    given = pd.Series(y if isinstance(y, pd.Series | list) else column_or_1d(y)).set_axis(index)
    labeled, unlabeled = np.flatnonzero(given.notna()), np.flatnonzero(given.isna())
    labels = encode_labels(given.iloc[labeled])._replace(indices=labeled)
    y_encoded, rows = labels.y_encoded, frame.iloc[labeled]
    classes = given.iloc[labeled[np.unique(y_encoded, return_index=True)[1]]]
    review = encode_review(reviewed, given, classes)

    groups = select_weighted_groups(groups, given, labels)
    groups = detect_groups(rows, y_encoded, groups, exclude=kinds or ()).groups
    encoder = TableEncoder(kinds).set_output(transform="default")
    training_features = encoder.fit_transform(rows, y_encoded, groups)
    classifier = GabrielClassifier(n_jobs=n_jobs).fit(training_features, y_encoded, groups=groups)
    features = np.empty((len(given), training_features.shape[1]))
    proba = np.empty((len(given), len(classes)))
    features[labeled], proba[labeled] = training_features, classifier.held_out_proba_
    if len(unlabeled):
        features[unlabeled] = encoder.transform(frame.iloc[unlabeled])
        proba[unlabeled] = classifier.predict_proba(features[unlabeled])
    errors = estimate_label_errors(proba[labeled], y_encoded, noise, review)
    return LabelModel(
        given, classes, classifier, features, proba, labeled, y_encoded, review, errors
    )
