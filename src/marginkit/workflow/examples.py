"""The rows that explanations cite: the most similar ones with and without the predicted label."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from marginkit.automl.classifier import AutoClassifier
from marginkit.automl.members import PRIMARY_MODEL
from marginkit.classifiers.gabriel import GabrielClassifier
from marginkit.classifiers.gabriel.explanation import ExampleRows, find_nearest_examples
from marginkit.core.wrappers import get_steps, unwrap_classifier, unwrap_threshold
from marginkit.inspection.encoded_model import EncodedModel
from marginkit.runtime.parallel import make_row_blocks, parallel_map
from marginkit.runtime.types import Array, Floats, Ints
from marginkit.workflow.batches import BatchReader
from marginkit.workflow.diagnostics import add_path_to_errors
from marginkit.workflow.evaluation_data import encode_test_labels, load_test_dataset
from marginkit.workflow.metadata import get_metadata
from marginkit.workflow.sources import TableSource, get_source_path

_N_CITED_ROWS = 3
_MAX_BLOCK_DISTANCES = 2**19


class Examples(NamedTuple):
    """A labeled table, encoded."""

    features: Floats
    class_indices: Ints
    row_names: Array


def load_examples(
    reader: BatchReader, model: EncodedModel, table: TableSource, target: str | None
) -> Examples:
    """Read the rows of `table` whose label is one of the model's classes."""
    if not (target := target or get_metadata(reader.model).target):
        raise ValueError(
            "This model does not record its target column. Name that of `examples` with `target`."
        )
    with add_path_to_errors(get_source_path(table)):
        dataset = load_test_dataset(reader, table, target, None)
        if sparse.issparse(dataset.X):
            raise ValueError("A model of sparse rows cannot cite rows. Omit `examples`.")
        class_indices = encode_test_labels(dataset.y, model.classes.tolist(), reader.diagnostics)
        arrays: tuple[Array, ...] = model.encode(dataset.X), class_indices, dataset.row_names
    return Examples(*(array[class_indices >= 0] for array in arrays))


def get_gabriel_model(model: Any) -> GabrielClassifier | None:
    """Return the `GabrielClassifier` that takes the model's encoded features, if there is one."""
    classifier, steps = unwrap_classifier(model), get_steps(unwrap_threshold(model))
    if isinstance(classifier, AutoClassifier):
        classifier = classifier.members_[PRIMARY_MODEL]
    has_other_steps = any(not hasattr(step, "feature_sources_") for step in steps[:-1])
    return classifier if isinstance(classifier, GabrielClassifier) and not has_other_steps else None


def cite_rows(
    model: EncodedModel, examples: Examples | None, features: Floats, class_indices: Ints
) -> dict[str, list[Any]]:
    """Return `rows_for` and `rows_against`, from `examples` or the rows of a format-1 file."""
    gabriel, names = get_gabriel_model(model.model), get_metadata(model.model).row_names
    features = model.sum_features(features)
    if examples is not None:
        names, pool = examples.row_names, model.sum_features(examples.features)
        queries, pool = (_scale_features(gabriel, X, pool) for X in (features, pool))
        rows = ExampleRows(pool, examples.class_indices, np.arange(len(pool)))
        blocks = parallel_map(
            lambda block: find_nearest_examples(
                rows, queries[block], class_indices[block], _N_CITED_ROWS
            ),
            make_row_blocks(len(queries), _MAX_BLOCK_DISTANCES // len(pool)),
        )
        nearest = np.concatenate(list(blocks), axis=1)
    elif gabriel is None:
        return {}
    elif hasattr(gabriel, "neighbor_indices_"):
        labels = gabriel.classes_[class_indices]
        nearest = gabriel.find_examples(_name_features(gabriel, features), _N_CITED_ROWS, labels)
        if (
            indices := getattr(unwrap_classifier(model.model), "training_indices_", None)
        ) is not None:
            nearest = np.append(indices, -1)[nearest]  # the padding, -1, maps to itself
    else:
        nearest = np.full((2, len(features), 0), -1)
    cited = (nearest + 1 if names is None else names[nearest]).tolist()
    counts = (nearest >= 0).sum(axis=2).tolist()
    return {
        name: [row[:count] for row, count in zip(cited[side], counts[side], strict=True)]
        for side, name in enumerate(["rows_for", "rows_against"])
    }


def _scale_features(gabriel: GabrielClassifier | None, X: Floats, pool: Floats) -> Floats:
    """Return the rows in the learned distance, or else with each feature's range scaled to 1."""
    if gabriel is None:
        return np.ascontiguousarray(X / (np.ptp(pool, axis=0) + 1e-12))
    return gabriel.scale_features(_name_features(gabriel, X))


def _name_features(gabriel: GabrielClassifier, features: Floats) -> Any:
    names = getattr(gabriel, "feature_names_in_", None)
    return features if names is None else pd.DataFrame(features, columns=names)
