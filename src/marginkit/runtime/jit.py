"""Decorators that compile Numba kernels.

Kernels are serial and release the GIL; `parallel_map` runs them on threads. Numba's own
``parallel=True`` does not survive both forks and threads.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np

from marginkit.runtime.kernel_cache import KernelCache
from marginkit.runtime.types import Array


def _make_kernel_decorator[Function: Callable[..., Any]](
    **options: Any,
) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # no writable cache directory: compile in each process
            compiled._cache = KernelCache(compiled)
        return cast(Function, compiled)

    return compile_lazily


#: Exact IEEE arithmetic, for comparisons that break ties.
exact_kernel = _make_kernel_decorator()
#: May reorder and fuse arithmetic, so that sums vectorize. Infinities and NaN keep their meaning.
fast_kernel = _make_kernel_decorator(fastmath={"reassoc", "contract", "nsz", "arcp"})


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call: it is inlined, and needs no Python wrapper."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def as_c_contiguous(array: Any, dtype: Any = np.float64) -> Array:
    """Return a writable C-order array: another layout would recompile each kernel."""
    return np.require(array, dtype, ["C", "W", "E"])
