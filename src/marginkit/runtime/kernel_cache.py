"""The disk cache of compiled kernels, keyed by the content of everything that is compiled in.

Numba's own key covers only a kernel's file, so a changed callee would leave stale code. This
cache has one file per kernel and signature, and no index. An unreadable file is a miss.
"""

import hashlib
import inspect
import pickle
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize, sigutils
from numba.core.runtime import rtsys
from numba.extending import is_jitted

from marginkit.runtime.archives import atomic_write


class KernelCache(caching.FunctionCache):
    """The cache of one Numba dispatcher."""

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.py_func)
        self._kernel = kernel

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would also load its compiler's registries here, which takes a third of a second.
        rtsys.initialize(target_context)
        try:  # zlib's checksum rejects a corrupt file, and unpickling can raise anything
            data = zlib.decompress(self._get_path(sig, target_context.codegen()).read_bytes())
            return self._impl.rebuild(target_context, pickle.loads(data))
        except Exception:
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._impl.check_cachable(data):
            with suppress(OSError), atomic_write(self._get_path(sig, data.codegen)) as file:
                file.write(zlib.compress(serialize.dumps(self._impl.reduce(data)), 1))

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        platform = sys.version, numba.__version__, np.__version__, codegen.magic_tuple()
        argument_types = tuple(sigutils.normalize_signature(signature)[0])
        key = _describe_value(
            (self._kernel, argument_types, platform, numba.config.BOUNDSCHECK), []
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return Path(self.cache_path, f"{self._kernel.__name__}-{digest}.nbc")


def _describe_value(value: Any, visited: list[Any]) -> Any:
    """Return what determines the code compiled from `value`, without paths or line numbers."""
    match value:
        case tuple() | list():
            return getattr(value, "_fields", ()), [_describe_value(item, visited) for item in value]
        case dict():
            return _describe_value(sorted(value.items()), visited)
        case set() | frozenset():
            return sorted(map(repr, value))
        case np.ndarray():
            return value.dtype.str, value.shape, value.tobytes()
        case ModuleType():
            return value.__name__
        case type():
            defaults = getattr(value, "_field_defaults", None)
            return value.__module__, value.__qualname__, getattr(value, "_fields", ()), defaults
        case numba.types.BaseTuple():
            instance_class = getattr(value, "instance_class", None)
            return _describe_value((instance_class, value.types), visited)
        case numba.types.Dispatcher():
            return _describe_value(value.dispatcher, visited)
        case CodeType():
            parts = value.co_code, value.co_names, value.co_varnames, value.co_consts
            return _describe_value(parts, visited)
        case _ if callable(value) and isinstance(function := inspect.unwrap(value), FunctionType):
            if function in visited:
                return visited.index(function)
            visited.append(function)
            # An intrinsic or an overload also depends on what its module registers with Numba.
            context = value.targetoptions if is_jitted(value) else _read_source(function)
            inputs = context, function.__code__, function.__defaults__, _get_references(function)
            return _describe_value(inputs, visited)
    return repr(value)


def _read_source(function: FunctionType) -> bytes:
    return Path(function.__code__.co_filename).read_bytes()


def _get_references(function: FunctionType) -> list[Any]:
    """Return the globals, module attributes and closure variables that `function` names."""
    package = function.__module__.partition(".")[0]
    names = dict.fromkeys(_iter_names(function.__code__))
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    namespaces = [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            values.append(value)
            is_submodule = isinstance(value, ModuleType) and value.__name__.startswith(package)
            if is_submodule and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))
    return values


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)
