"""The model file that `predict` and `evaluate` take."""

from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from marginkit.storage import read_model


def load_classifier(path: Path, *, with_baseline: bool = True) -> Any:
    """Load a model, which must be a fitted classifier."""
    model = read_model(path, with_baseline=with_baseline)
    if not (is_classifier(model) and hasattr(model, "classes_")):
        raise ValueError(f"{path} holds no fitted classifier. Make one with marginkit fit.")
    return model
