"""Parallel map over threads, or over the active joblib backend.

Work is partitioned independently of `n_jobs` and returned in order, so results do not depend on it.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import joblib
from joblib.parallel import MultiprocessingBackend, get_active_backend
from threadpoolctl import ThreadpoolController

from marginkit.runtime.progress import track_progress

_thread_state = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
_get_cpu_count = cache(joblib.cpu_count)


def make_row_blocks(n_rows: int, size: int) -> list[slice]:
    """Partition `n_rows` rows into consecutive slices of at most `size` rows."""
    size = max(size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None = -1,
    description: str = "",
    *,
    threads_only: bool = False,
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, with a progress bar if it has a description.

    A nested call runs serially on its worker's thread. Under a process-based backend, such as
    Dask, `function` must return its result, not write it into a shared array. With
    `threads_only=True`, threads are used under every backend.
    """
    results = _iter_results(function, items, n_jobs, threads_only)
    return iter(track_progress(results, description, len(items)))


def is_threading_backend() -> bool:
    """Return whether tasks run in this process under the active joblib backend.

    They do under the multiprocessing backend, which cannot pickle closures, and on a Dask worker.
    """
    backend = get_active_backend(prefer="threads")[0]
    uses_threads = getattr(backend, "uses_threads", False)
    return uses_threads or isinstance(backend, MultiprocessingBackend) or _is_dask_task()


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the number of workers for `n_jobs`, where None defers to `joblib.parallel_config`."""
    if n_jobs == 0:
        raise ValueError("`n_jobs` must not be 0. Use 1 for one core, or -1 for all cores.")
    backend, configured_n_jobs = get_active_backend()  # prefer="threads" would reset n_jobs to 1
    n_jobs = n_jobs or configured_n_jobs or backend.default_n_jobs
    if n_jobs != 1 and not is_threading_backend():  # Dask's backend would ignore the 1
        return int(backend.effective_n_jobs(n_jobs))
    return n_jobs if n_jobs > 0 else max(_get_cpu_count() + 1 + n_jobs, 1)


def _is_dask_task() -> bool:
    """Return whether this thread runs a Dask task, to which joblib gives a nesting level of 0."""
    worker_module = sys.modules.get("distributed.worker")
    return hasattr(getattr(worker_module, "thread_state", None), "execution_state")


def _iter_results[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    threads_only: bool,
) -> Iterator[Result]:
    if n_jobs != 0 and (len(items) < 2 or getattr(_thread_state, "is_worker", False)):
        yield from map(function, items)
        return
    n_workers = resolve_n_jobs(n_jobs)
    if get_active_backend()[0].nesting_level or _is_dask_task():
        n_workers = 1
    if n_workers > 1 and not is_threading_backend():
        if not threads_only:
            parallel = joblib.Parallel(n_workers)
            for batch in make_row_blocks(len(items), 16 * n_workers):
                yield from parallel(joblib.delayed(function)(item) for item in items[batch])
            return
        n_workers = min(n_workers, _get_cpu_count())
    n_threads = min(len(items), n_workers)
    with limit_blas_threads():
        yield from (
            _map_on_threads(function, items, n_threads) if n_threads > 1 else map(function, items)
        )


def _map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> Iterator[Result]:
    """Map with a bounded number of pending results. joblib's threads poll, at 10 ms per call."""
    pool = ThreadPoolExecutor(
        n_threads, initializer=lambda: vars(_thread_state).update(is_worker=1)
    )
    try:
        yield from pool.map(function, items, buffersize=4 * n_threads)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so the last caller to exit lifts it."""
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _get_blas_controller().limit(limits=1))
        if _blas_limits[-1]:
            _release_blas_control()
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            libraries = _get_blas_controller().lib_controllers
            # Any other count was set by the user in the meantime, and is kept.
            if limit and all(library.num_threads == 1 for library in libraries):
                limit.restore_original_limits()
                _release_blas_control()


def _release_blas_control() -> None:
    """Let other threads set limits again, unless the caller is inside `threadpool_limits`.

    threadpoolctl ignores all threads but the one that set a limit, until that leaves a block.
    """
    with _get_blas_controller().limit():
        pass


@cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")
