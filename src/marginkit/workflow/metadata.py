"""What is stored with a model in order to read, explain and evaluate new tables."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.special import bdtrc

from marginkit.classifiers.threshold import ThresholdClassifier
from marginkit.inspection.encoded_model import get_encoder
from marginkit.inspection.importances import ColumnSummary, summarize_columns
from marginkit.runtime.types import Array, Table
from marginkit.tables import FileDialect
lazy from marginkit.workflow.dataset import Dataset

_MAX_ROW_HASHES = 2000
_HASH_VALUES_PER_ROW = 8  # at most, so that one in 4 to 8 of all possible rows matches by chance
_OVERLAP_SIGNIFICANCE = 0.001


class ModelMetadata(NamedTuple):
    """The `card_` of a model from `train_model`."""

    model_name: str = ""  # in the registry
    target: str | None = None
    group: str | None = None
    id_columns: tuple[str, ...] = ()
    dialect: FileDialect | None = None  # of the training file
    first_index: int = 1  # the libsvm index of a sparse model's first column
    column_summary: ColumnSummary | None = None
    row_names: Array | None = None  # of the training rows, in format 1 only
    row_hashes: Array | None = None  # the smallest, so that every table is sampled alike
    baseline: Any = None  # logistic regression, fitted on the same rows with the same objective
    row_hash_bits: int = 64  # few, so that a match does not identify a row
    training_scores: dict[str, tuple[float, ...]] | None = None  # each with its 95% interval


def build_metadata(
    model: ThresholdClassifier, name: str, dataset: Dataset, baseline: Any
) -> ModelMetadata:
    """Return the metadata of a model that was fitted on `dataset`."""
    hashes = np.unique(_hash_rows(model, dataset.X))
    hash_bits = int(np.log2(_HASH_VALUES_PER_ROW * len(hashes)))
    return ModelMetadata(
        model_name=name,
        target=str(dataset.y.name),
        group=None if dataset.groups is None else str(dataset.groups.name),
        id_columns=tuple(dataset.ids.columns),
        dialect=dataset.dialect,
        first_index=dataset.first_index,
        column_summary=summarize_columns(model, dataset.X, dataset.first_index),
        row_hashes=np.unique(hashes >> np.uint64(64 - hash_bits))[:_MAX_ROW_HASHES],
        row_hash_bits=hash_bits,
        baseline=baseline,
    )


def get_metadata(model: Any) -> ModelMetadata:
    """Return a model's metadata, which is empty unless it came from `train_model`."""
    return getattr(model, "card_", None) or ModelMetadata(type(model).__name__)


def estimate_training_overlap(model: Any, X: Table) -> float:
    """Estimate the fraction of the distinct rows of `X` that duplicate training rows.

    The result is 0 unless significantly more hashes match than would by chance.
    """
    metadata = get_metadata(model)
    if (training_hashes := metadata.row_hashes) is None:
        return 0.0
    hashes = np.unique(_hash_rows(model, X)) >> np.uint64(64 - metadata.row_hash_bits)
    n_values = 2**metadata.row_hash_bits
    if len(training_hashes) == _MAX_ROW_HASHES:
        hashes, n_values = hashes[hashes <= training_hashes[-1]], int(training_hashes[-1]) + 1
    n_matches, chance = np.isin(hashes, training_hashes).sum(), len(training_hashes) / n_values
    if n_matches == 0 or bdtrc(n_matches - 1, len(hashes), chance) > _OVERLAP_SIGNIFICANCE:
        return 0.0
    return float((n_matches / len(hashes) - chance) / (1 - chance))


def _hash_rows(model: Any, X: Table) -> Array:
    encoder = get_encoder(model)
    features = encoder.transform(X) if encoder else X
    if sparse.issparse(features):
        features = features @ np.sqrt(np.arange(features.shape[1]) + np.pi)
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(features), index=False))
