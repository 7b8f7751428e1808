"""The types that a model file may hold, by class name. A file never chooses what is imported.

To store a new attribute, add ``name_=f.optional(f.floats("classes"), default)`` to its type; for a
new parameter, add ``f.parameters(name=default)``. Older files load with that default.
"""

from importlib import import_module
from typing import Any

from marginkit.storage.schema.fields import StoredType

_MODULES = "automl chipclass gabriel moving_points svm tables threshold trees workflow"
STORED_TYPES: dict[str, StoredType] = {
    name: stored
    for module in _MODULES.split()
    for name, stored in vars(import_module(f"{__name__}.{module}")).items()
    if isinstance(stored, StoredType)
}


def import_type(name: str) -> Any:
    """Import the class of a stored type, and no other."""
    return getattr(import_module(STORED_TYPES[name].module), name)
