import errno
import importlib
import sys

import pytest

from marginkit.runtime import kernel_cache

SOURCES = {
    "constants": "from collections import namedtuple\nSTEP = 1\nPair = namedtuple('Pair', 'a b')",
    "callee": """
from cached_package import constants
from marginkit.runtime.jit import inline_kernel
@inline_kernel
def add_step(value):
    return value + constants.STEP
""",
    "caller": """
from cached_package.callee import add_step
from cached_package.constants import Pair
from marginkit.runtime.jit import exact_kernel
@exact_kernel
def run_kernel(pair):
    return add_step(pair.a)
""",
}


@pytest.fixture
def run_package(tmp_path, monkeypatch):
    """Return a function that edits the package, imports it anew, and gives (result, cache hits)."""
    (tmp_path / "cached_package").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(old="", new=""):
        for name, source in SOURCES.items():
            (tmp_path / "cached_package" / f"{name}.py").write_text(source.replace(old, new))
        for name in [name for name in sys.modules if name.startswith("cached_package")]:
            del sys.modules[name]
        module = importlib.import_module("cached_package.caller")
        return module.run_kernel(module.Pair(10, 20)), len(module.run_kernel.stats.cache_hits)

    return run


def test_only_a_change_to_the_compiled_code_recompiles(run_package):
    assert run_package() == (11, 0)
    assert run_package("from marginkit", "UNUSED = 0\nfrom marginkit") == (11, 1)
    assert run_package("value + ", "value - ") == (9, 0)
    assert run_package("STEP = 1", "STEP = 2") == (12, 0)
    assert run_package("'a b'", "'b a'") == (21, 0)
    assert run_package() == (11, 1)


def test_a_truncated_file_is_replaced(run_package, tmp_path):
    run_package()
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(path.read_bytes()[:-20])
    assert [run_package(), run_package()] == [(11, 0), (11, 1)]


def test_a_renamed_type_recompiles(run_package):
    run_package()
    assert run_package("namedtuple('Pair'", "Point = namedtuple('Point'") == (11, 0)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_is_ignored(run_package, monkeypatch, code):
    def fail_to_write(path):
        raise OSError(code, "cannot write")

    monkeypatch.setattr(kernel_cache, "atomic_write", fail_to_write)
    assert run_package() == (11, 0)
