"""Checks of estimated memory use, made before allocating."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy import psutil

_MIN_CHECKED_BYTES = 2**27
_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By controller (none in cgroup v2): the files of the limit and usage, and the page cache's prefix.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


class TooLargeError(MemoryError, ValueError):
    """An operation needs more memory than is available."""


def get_available_memory() -> int:
    """Return the number of bytes that this process can still allocate."""
    available_bytes, process = psutil.virtual_memory().available, psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        available_bytes = min(available_bytes, limit - process.memory_info().vms)
    return max(min([int(available_bytes), *_iter_cgroup_available_bytes()]), 0)


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield the bytes left under the limit of this process's cgroup, and of each ancestor."""
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for _, controller, name in (line.split(":", 2) for line in lines):
        if controller not in _CGROUP_FILES:
            continue
        *file_names, prefix = _CGROUP_FILES[controller]
        cgroup = Path(name.lstrip("/"))
        for directory in (_CGROUP_ROOT / controller / path for path in (cgroup, *cgroup.parents)):
            with suppress(OSError, ValueError):  # not mounted in this container, or "max"
                limit, usage = (int((directory / file).read_text()) for file in file_names)
                statistics = dict(
                    map(str.split, (directory / "memory.stat").read_text().splitlines())
                )
                # The kernel reclaims the page cache before it enforces the limit.
                cached = (statistics.get(f"{prefix}{s}_file", 0) for s in ("active", "inactive"))
                yield limit - usage + sum(map(int, cached))


def require_memory(n_bytes: float, operation: str, remedy: str) -> None:
    """Raise a TooLargeError that names `operation` and `remedy` if `n_bytes` are not available."""
    if n_bytes > _MIN_CHECKED_BYTES and n_bytes > (available_bytes := get_available_memory()):
        raise TooLargeError(
            f"{operation} would need about {n_bytes / 1e9:,.1f} GB of memory, and "
            f"{available_bytes / 1e9:,.1f} GB is free. {remedy}"
        )
