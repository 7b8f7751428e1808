"""Conversion between a model and a JSON tree with separate arrays.

A value that JSON lacks becomes an object whose only key is a tag: ``{"tuple": [1, 2]}``.
"""

import math
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import clone, config_context

from marginkit.runtime.types import Array
from marginkit.storage.schema import STORED_TYPES, import_type
from marginkit.storage.schema.fields import ABSENT, REQUIRED, SchemaError, require

_PIPELINE_MODULES = {"Pipeline": "sklearn.pipeline", "SamplingPipeline": "imblearn.pipeline"}
_SPARSE_TYPES = {
    cls.__name__: cls
    for cls in (sparse.csr_array, sparse.csc_array, sparse.coo_array, sparse.csr_matrix)
}


class UnknownNameError(Exception):
    """A file names a type, field or tag that this release does not define."""


class Serializer:
    """Converts values to JSON, and collects their arrays in `arrays`."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.training_row_paths: list[str] = []
        self._array_names: dict[int, str] = {}

    def serialize(self, value: Any, path: str) -> Any:
        """Return the JSON form of `value`, or raise a SchemaError that names `path`."""
        cls, encode = type(value), partial(self.serialize, path=path)
        if value is None or cls in (bool, int, str):
            return value
        if cls is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if cls in (list, tuple):
            items = [self.serialize(item, f"{path}[{i}]") for i, item in enumerate(value)]
            return items if cls is list else {"tuple": items}
        if cls is dict:
            pairs = [[encode(k), self.serialize(v, f"{path}[{k!r}]")] for k, v in value.items()]
            return {"dict": pairs}
        if isinstance(value, np.generic):
            return {"scalar": encode(np.asarray(value))}
        if cls is np.ndarray and value.dtype == object:
            return {"objects": [list(value.shape), encode(value.ravel().tolist())]}
        if cls is np.ndarray and not value.dtype.hasobject:
            name = self._array_names.setdefault(id(value), str(len(self._array_names)))
            self.arrays[name] = value
            return {"array": name}
        if cls in _SPARSE_TYPES.values():
            csr = sparse.csr_array(value)
            return {"sparse": encode([cls.__name__, csr.shape, csr.data, csr.indices, csr.indptr])}
        if cls is pd.DataFrame:
            return {"frame": encode([value.index, value.columns, [c for _, c in value.items()]])}
        if cls is pd.Series:
            parts = [value.name, str(value.dtype), _get_values(value), value.index]
            return {"series": encode(parts)}
        if cls is pd.RangeIndex:
            return {"range_index": encode([value.start, value.stop, value.step, value.name])}
        if cls is pd.Index:
            return {"index": encode([value.name, str(value.dtype), _get_values(value)])}
        for name, module in _PIPELINE_MODULES.items():
            if (cls.__module__, cls.__name__) == (module, "Pipeline"):
                steps = [[k, self.serialize(step, f"{path}[{k!r}]")] for k, step in value.steps]
                return {"pipeline": [name, steps]}
        if cls.__name__ in STORED_TYPES and cls is import_type(cls.__name__):
            return self._serialize_object(value, path)
        raise SchemaError(
            f"{path} is a {cls.__module__}.{cls.__name__}, but a model file holds only marginkit's "
            "estimators, pipelines of them and plain data"
        )

    def _serialize_object(self, value: Any, path: str) -> Any:
        type_name = type(value).__name__
        fields = {}
        for name, field in STORED_TYPES[type_name].fields.items():
            if field.is_saved and (item := getattr(value, name, ABSENT)) is not ABSENT:
                fields[name] = self.serialize(item, f"{path}.{name}")
                if field.holds_training_rows and item is not None:
                    self.training_row_paths.append(f"{path}.{name}")
        if hasattr(value, "set_output") and (container := _detect_output_container(value)):
            fields["set_output"] = container
        return {"object": [type_name, fields]}


def _detect_output_container(transformer: Any) -> str | None:
    """Return the argument of `set_output`, which has no public getter, by running a clone."""
    probe = clone(transformer).set_params(**type(transformer)().get_params())
    libraries = set()
    for global_setting in ("default", "pandas"):
        with config_context(transform_output=global_setting):
            output = probe.fit_transform(np.array([[0.5], [1.5]]))
        libraries.add(type(output).__module__.partition(".")[0].replace("numpy", "default"))
    return libraries.pop() if len(libraries) == 1 else None


def _get_values(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return (column.astype("str") if column.dtype.kind == "M" else column).to_numpy(
        object, na_value=None
    )


def deserialize(node: Any, arrays: Mapping[str, Array], path: str) -> Any:
    """Rebuild a serialized value, or raise a SchemaError that names its path."""
    if isinstance(node, list):
        return [deserialize(item, arrays, f"{path}[{i}]") for i, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    try:
        match node:
            case {"object": [type_name, fields]}:
                return _deserialize_object(type_name, fields, arrays, path)
            case {"pipeline": [name, steps]}:
                steps = [(k, deserialize(step, arrays, f"{path}[{k!r}]")) for k, step in steps]
                return import_module(_PIPELINE_MODULES[name]).Pipeline(steps)
            case {"dict": pairs}:
                keys = deserialize([key for key, _ in pairs], arrays, path)
                items = zip(keys, pairs, strict=True)
                return {k: deserialize(v, arrays, f"{path}[{k!r}]") for k, (_, v) in items}
        ((tag, body),) = node.items()
        return _build_value(tag, deserialize(body, arrays, path), arrays)
    except SchemaError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise SchemaError(f"{path} is malformed: {error!r}") from error


def _deserialize_object(type_name: str, nodes: Any, arrays: Mapping[str, Array], path: str) -> Any:
    if type_name not in STORED_TYPES:
        raise UnknownNameError(f"the type {type_name}")
    fields = STORED_TYPES[type_name].fields
    if unknown := nodes.keys() - fields.keys() - {"set_output"}:
        raise UnknownNameError(f"the field {type_name}.{min(unknown)}")
    is_fitted = any(name.endswith("_") for name in nodes)
    values = {}
    for name, field in fields.items():
        if name in nodes:
            values[name] = deserialize(nodes[name], arrays, f"{path}.{name}")
        elif field.default is not ABSENT and (is_fitted or not name.endswith("_")):
            require(field.default is not REQUIRED, f"{path}.{name}", "be present")
            values[name] = deepcopy(field.default)
    fitted = {name: values.pop(name) for name in list(values) if name.endswith("_")}
    result = import_type(type_name)(**values)
    for name, value in fitted.items():
        setattr(result, name, value)
    if "set_output" in nodes:
        containers = ("default", "pandas", "polars")
        require(nodes["set_output"] in containers, f"{path}.set_output", f"be in {containers}")
        result.set_output(transform=nodes["set_output"])
    return result


def _build_value(tag: str, body: Any, arrays: Mapping[str, Array]) -> Any:
    match tag, body:
        case "float", text:
            return float(text)
        case "tuple", items:
            return tuple(items)
        case "array", name:
            return arrays[name]
        case "scalar", array:
            return array[()]
        case "objects", [shape, items]:
            return np.fromiter(items, object, len(items)).reshape(shape)
        case "sparse", [name, shape, data, indices, indptr]:
            csr = sparse.csr_array((data, indices, indptr), shape=shape)
            csr.check_format()
            if (csr.indptr[1:] < csr.indptr[:-1]).any():  # SciPy skips this if nnz is 0
                raise ValueError("indptr must be non-decreasing")
            return _SPARSE_TYPES[name](csr)
        case "frame", [index, names, columns]:
            data = {position: column.array for position, column in enumerate(columns)}
            return pd.DataFrame(data, index=index).set_axis(names, axis=1)
        case "series", [name, dtype, values, index]:
            return pd.Series(values, index=index, dtype=dtype, name=name)
        case "range_index", [start, stop, step, name]:
            return pd.RangeIndex(start, stop, step, name=name)
        case "index", [name, dtype, values]:
            return pd.Index(values, dtype=dtype, name=name)
    raise ValueError(f"invalid tag {tag!r}, or an invalid body")
