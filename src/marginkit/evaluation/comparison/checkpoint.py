"""Finished trials on disk: one JSON file each, named by a hash of the trial's inputs."""

import dis
import json
import pickle
import sys
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import joblib
import pandas as pd

from marginkit.evaluation.comparison.trials import TrialResult


def compute_cache_key(value: Any) -> str:
    """Hash data, models and scorers by content, identically in every process."""
    return str(joblib.hash(_to_canonical_form(value, ())))


def read_trial(path: Path) -> TrialResult | None:
    """Return a stored result, or None if its file is missing or truncated."""
    try:
        return TrialResult(**json.loads(path.read_bytes()))
    except FileNotFoundError, ValueError:
        return None


def write_trial(path: Path, result: TrialResult) -> None:
    """Store the result of a finished trial."""
    path.write_text(json.dumps(result._asdict()))


def _to_canonical_form(value: Any, ancestors: tuple[int, ...]) -> Any:
    """Return a form of `value` without what varies between runs, such as memory addresses."""
    if id(value) in ancestors:
        return "cycle"
    convert = partial(_to_canonical_form, ancestors=(*ancestors, id(value)))
    match value:
        case pd.DataFrame():
            return repr(list(value.dtypes.items())), [_hash_column(c) for _, c in value.items()]
        case dict():
            return [(repr(key), convert(item)) for key, item in value.items()]
        case list() | tuple():
            return [convert(item) for item in value]
        case frozenset() | set():
            return sorted(map(repr, value))
        case partial():
            return convert([value.func, value.args, value.keywords])
        case MethodType():
            return convert([value.__func__, value.__self__])
        case ModuleType():
            return value.__name__
        case FunctionType():  # a name is not enough: lambdas share one, and notebooks reuse them
            captured = [variable.cell_contents for variable in value.__closure__ or ()]
            context = _get_package_version(value) or _get_globals(value, value.__code__)
            defaults = value.__defaults__, value.__kwdefaults__
            return convert([value.__code__, defaults, captured, context])
        case CodeType():
            return value.co_code, value.co_names, convert(value.co_consts)
        case type():
            methods = [f for f in vars(value).values() if isinstance(f, FunctionType)]
            version = _get_package_version(value) or convert([methods, value.__bases__])
            return value.__module__, value.__qualname__, version
        case _ if hasattr(value, "get_params") or _has_default_pickling(value):
            return convert([type(value), vars(value)])
    try:
        return joblib.hash(value)
    except pickle.PicklingError, AttributeError:  # it holds a lambda or a local class
        return joblib.hash(cloudpickle.dumps(value))


def _hash_column(column: pd.Series) -> str:
    if column.dtype.kind == "O" and not isinstance(column.dtype, pd.StringDtype):
        return str(joblib.hash(column.tolist()))  # its cells may be lists, which pandas cannot hash
    return str(joblib.hash(pd.util.hash_pandas_object(column, index=False).to_numpy()))


def _has_default_pickling(value: Any) -> bool:
    """Return whether the attributes are all of the object's state, as in a scorer."""
    methods = "__reduce__", "__reduce_ex__", "__getstate__"
    has_default_pickling = all(getattr(type(value), m) is getattr(object, m) for m in methods)
    return has_default_pickling and hasattr(value, "__dict__")


def _get_package_version(definition: type | FunctionType) -> str | None:
    package = str(definition.__module__).partition(".")[0]
    if package in sys.stdlib_module_names:
        return sys.version
    return None if package == "__main__" else getattr(sys.modules.get(package), "__version__", None)


def _get_globals(function: FunctionType, code: CodeType) -> list[Any]:
    """Return the global functions and constants that `code` reads. Mutable state is left out."""
    assigned = {op.argval for op in dis.get_instructions(code) if op.opname == "STORE_GLOBAL"}
    values = [function.__globals__.get(name) for name in code.co_names if name not in assigned]
    nested = [_get_globals(function, c) for c in code.co_consts if isinstance(c, CodeType)]
    return [v for v in values if isinstance(v, FunctionType | int | float | str | tuple)] + nested
