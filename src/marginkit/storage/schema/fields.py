"""The building blocks of the schema: field types, and their validation.

A shape such as ``"classes features"`` names each dimension. The first field that has a dimension
sets its size, and later fields must agree. Digits are a fixed size, and ``_`` is any size.
"""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from marginkit.core.wrappers import is_pipeline
lazy from marginkit.storage.schema import STORED_TYPES

type Sizes = dict[str, int]  # by dimension name

ABSENT: Any = object()  # the value of an attribute that is not set
REQUIRED: Any = object()  # the default of a field that every file must have


class SchemaError(ValueError):
    """A value violates the schema. The message starts with the path of its field."""


class Field(NamedTuple):
    validate: Callable[[Any, str, Sizes], object]  # takes the value, its path and the known sizes
    default: Any = REQUIRED
    is_saved: bool = True
    holds_training_rows: bool = False


class StoredType:
    """An estimator or a record. Fields whose names do not end in ``_`` go to its constructor.

    The fields are those of each of `groups`, then the keywords, and are validated in that order.
    """

    def __init__(
        self,
        *groups: Mapping[str, Field],
        module: str = "marginkit",  # where the class is imported from; never written to a file
        check: Callable[[Any, str, Sizes], None] | None = None,  # invariants between fields
        transient: tuple[str, ...] = (),  # attributes and parameters that are not stored
        **fields: Field,
    ) -> None:
        self.fields = dict(item for group in (*groups, fields) for item in group.items())
        self.module, self.check, self.transient = module, check, transient


def require(condition: Any, path: str, expected: str) -> None:
    """Raise a SchemaError unless every element of `condition` is true."""
    if condition is not True and not np.all(condition):
        raise SchemaError(f"{path} must {expected}")


def bind_shape(actual: tuple[int, ...], shape: str, path: str, sizes: Sizes) -> None:
    """Check `actual` against `shape`, and add the dimensions that are new to `sizes`."""
    names = shape.split()
    require(len(actual) == len(names), path, f"have {len(names)} dimensions, got shape {actual}")
    for size, name in zip(actual, names, strict=True):
        if name != "_":
            expected = int(name) if name.isdigit() else sizes.setdefault(name, size)
            require(size == expected, path, f"have size {expected} ({name}), got shape {actual}")


def repeat(names: str, field: Field) -> dict[str, Field]:
    """Several fields of the same type."""
    return dict.fromkeys(names.split(), field)


def optional(field: Field, default: Any = ABSENT) -> Field:
    """A field that a file may lack. It then loads as `default`, or else stays unset."""
    return field._replace(default=default)


def unsaved(field: Field, default: Any = ABSENT) -> Field:
    """A field about individual training rows. Older files may have it, but it is never written."""
    return field._replace(default=default, is_saved=False)


def training_rows(field: Field) -> Field:
    """A field from which training rows can be recovered, so that saving it issues a warning."""
    return field._replace(holds_training_rows=True)


def nullable(field: Field) -> Field:
    return Field(lambda value, *context: value is None or field.validate(value, *context))


def instance(cls: Any) -> Field:
    def validate(value: Any, path: str, sizes: Sizes) -> None:
        if not isinstance(value, cls):
            raise SchemaError(f"{path} must be of type {cls.__name__}, got {type(value).__name__}")

    return Field(validate)


def choice(*options: Any) -> Field:
    return Field(lambda value, path, _: require(value in options, path, f"be one of {options}"))


def array(dtype: Any, shape: str, *, accept_sparse: bool = False) -> Field:
    """An array of exactly this `dtype`, or of any if it is None."""

    def validate(value: Any, path: str, sizes: Sizes) -> None:
        if not (accept_sparse and sparse.issparse(value)):
            instance(np.ndarray).validate(value, path, sizes)
        if dtype is not None and value.dtype != dtype:
            raise SchemaError(f"{path} must have dtype {np.dtype(dtype)}, got {value.dtype}")
        bind_shape(value.shape, shape, path, sizes)

    return Field(validate)


def floats(shape: str) -> Field:
    return array(np.float64, shape)


def indices(shape: str, into: str | None = None, dtype: Any = np.int64) -> Field:
    """Non-negative integers, below the size of dimension `into` if an earlier field has set it."""

    def validate(value: Any, path: str, sizes: Sizes) -> None:
        array(dtype, shape).validate(value, path, sizes)
        limit = sizes.get(into or "", np.inf)
        require((value >= 0) & (value < limit), path, f"hold indices in [0, {limit})")

    return Field(validate)


def size_of(dimension: str) -> Field:
    """A positive integer that is the size of `dimension`."""

    def validate(value: Any, path: str, sizes: Sizes) -> None:
        require(isinstance(value, Integral) and int(value) > 0, path, "be a positive integer")
        bind_shape((value,), dimension, path, sizes)

    return Field(validate)


def collection(cls: type, item: Field, length: str = "_") -> Field:
    """A list, tuple or dict whose values are all of type `item`."""

    def validate(value: Any, path: str, sizes: Sizes) -> None:
        instance(cls).validate(value, path, sizes)
        bind_shape((len(value),), length, path, sizes)
        for key, element in value.items() if cls is dict else enumerate(value):
            item.validate(element, f"{path}[{key!r}]", sizes)

    return Field(validate)


BOOL, INTEGER, NUMBER, STRING = map(instance, (bool, Integral, Real, str))
STRINGS = collection(tuple, STRING)


def validate_value(value: Any, path: str) -> None:
    """Validate the estimators and records in `value`, which may be any plain data."""
    if type(value).__name__ in STORED_TYPES:
        _validate_object(value, path, {}, require_fitted=False)
    elif type(value) in (list, tuple):
        for index, item in enumerate(value):
            validate_value(item, f"{path}[{index}]")
    elif type(value) is dict or is_pipeline(value):
        for key, item in value.items() if isinstance(value, dict) else value.steps:
            validate_value(item, f"{path}[{key!r}]")


ANY = Field(lambda value, path, _: validate_value(value, path))


def _validate_object(value: Any, path: str, sizes: Sizes, *, require_fitted: bool) -> None:
    """Validate every field of an estimator or record, then its invariants."""
    stored = STORED_TYPES[type(value).__name__]
    is_set = [hasattr(value, name) for name in stored.fields if name.endswith("_")]
    is_complete = require_fitted or any(is_set) or not is_set
    for name, field in stored.fields.items():
        if (item := getattr(value, name, ABSENT)) is not ABSENT:
            field.validate(item, f"{path}.{name}", sizes)
        elif is_complete and field.default is not ABSENT:
            raise SchemaError(f"{path}.{name} is missing")
    if is_complete and stored.check:
        stored.check(value, path, sizes)


def nested(type_name: str | None, shared: str = "", **renamed: str) -> Field:
    """A record or fitted estimator of type `type_name`; if None, any estimator or pipeline.

    Its dimensions are its own, except those in `shared`, which must equal the holder's, and those
    in `renamed`, where ``inner="outer"`` makes its dimension `inner` equal the holder's `outer`.
    """
    outer_names = {name: name for name in shared.split()} | renamed

    def validate(value: Any, path: str, sizes: Sizes) -> None:
        while type_name is None and is_pipeline(value) and value.steps:
            validate_value(dict(value.steps[:-1]), path)
            step_name, value = value.steps[-1]
            path = f"{path}[{step_name!r}]"
        actual = type(value).__name__
        is_expected = (
            actual == type_name if type_name else actual in STORED_TYPES and hasattr(value, "fit")
        )
        require(is_expected, path, f"be of type {type_name or 'estimator'}, got {actual}")
        inner = {name: sizes[outer] for name, outer in outer_names.items() if outer in sizes}
        _validate_object(value, path, inner, require_fitted=True)
        sizes |= {outer: inner[name] for name, outer in outer_names.items() if name in inner}

    return Field(validate)


def parameters(names: str = "", **defaults: Any) -> dict[str, Field]:
    """Constructor parameters, which `fit` validates. `defaults` apply to files that lack them."""
    added = {name: optional(ANY, default) for name, default in defaults.items()}
    return repeat(names, ANY) | added


def _validate_classes(value: Any, path: str, sizes: Sizes) -> None:
    """Also set the dimension `outputs`: one score for two classes, otherwise one per class."""
    array(None, "classes").validate(value, path, sizes)
    require(len(value) > 0, path, "hold at least one class")
    bind_shape((1 if len(value) == 2 else len(value),), "outputs", path, sizes)


INPUTS = {
    "n_features_in_": size_of("features"),
    "feature_names_in_": optional(array(object, "features")),
}
CLASSES = {"classes_": Field(_validate_classes)}
CLASSIFIER = INPUTS | CLASSES
HELD_OUT = {"held_out_proba_": unsaved(floats("samples classes"))}
CALIBRATION = nested("Calibration", "classes")
