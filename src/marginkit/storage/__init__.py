"""Saving and loading model files, which docs/model-files.md describes."""

import warnings
from typing import Any

from sklearn.base import BaseEstimator

import marginkit
from marginkit.runtime.archives import (
    Archive,
    FilePath,
    read_archive,
    translate_corruption_errors,
    write_archive,
)
from marginkit.storage.migrations import migrate_format_1
from marginkit.storage.schema.fields import SchemaError, validate_value
from marginkit.storage.serialization import Serializer, UnknownNameError, deserialize

FORMAT_VERSION = 2


class TrainingRowsWarning(UserWarning):
    """A saved model holds training rows."""


def save(model: Any, path: FilePath) -> None:
    """Write a marginkit estimator, or a pipeline of them, to a file.

    The file holds JSON and plain arrays, and replaces an existing file atomically. A model that
    consists of support vectors holds training rows, and saving it issues a `TrainingRowsWarning`.

    Parameters
    ----------
    model : estimator or Pipeline
    path : str or path

    Raises
    ------
    ValueError
        If a part of the model is unsupported or invalid. The message names the part, and nothing
        is written.

    Examples
    --------
    >>> import tempfile
    >>> from marginkit import LogisticClassifier, load, save
    >>> model = LogisticClassifier().fit([[0], [1], [5], [6]], ["no", "no", "yes", "yes"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(model, f"{directory}/yes.model")
    ...     load(f"{directory}/yes.model").predict([[6]]).tolist()
    ['yes']
    """
    if not isinstance(model, BaseEstimator):
        raise ValueError(
            f"model must be an estimator, got {type(model).__name__}. Call save(model, path)."
        )
    serializer = Serializer()
    try:
        tree = serializer.serialize(model, "model")
        validate_value(model, "model")
    except SchemaError as error:
        raise ValueError(
            f"Cannot save {path}: {error}. Replace or refit that part, or use joblib.dump."
        ) from None
    content = {"written_by": marginkit.__version__, "model": tree}
    write_archive(path, "model", FORMAT_VERSION, Archive(content, serializer.arrays))
    if serializer.training_row_paths:
        field = serializer.training_row_paths[0].rpartition(".")[2]
        message = (
            f"{path} holds training rows, because this model predicts from them ({field}). Protect "
            "the file like the training data, or fit an auto or gabriel model, which holds none."
        )
        warnings.warn(message, TrainingRowsWarning, stacklevel=2)


def load(path: FilePath) -> Any:
    """Read a model that `save` or ``marginkit fit`` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    model : estimator or Pipeline

    Raises
    ------
    ValueError
        If the file is corrupt, violates the schema, or comes from a newer marginkit.
    """
    return read_model(path, with_baseline=True)


def read_model(path: FilePath, *, with_baseline: bool) -> Any:
    """Read a model file. Prediction needs no baseline, whose `Pipeline` is slow to import."""
    content, arrays = read_archive(path, "model", FORMAT_VERSION)
    try:
        with translate_corruption_errors(path, TypeError, AttributeError):
            match tree := migrate_format_1(content["model"]):
                case {"object": [_, {"card_": {"object": [_, metadata]}}]} if not with_baseline:
                    metadata["baseline"] = None
            model = deserialize(tree, arrays, "model")
            if not isinstance(model, BaseEstimator):
                raise SchemaError(f"model must be an estimator, got {type(model).__name__}")
            validate_value(model, "model")
    except UnknownNameError as error:
        raise ValueError(
            f"{path} holds {error}, which marginkit {marginkit.__version__} does not define. It "
            f"was written by marginkit {content.get('written_by')}: install that release or later."
        ) from None
    return model
