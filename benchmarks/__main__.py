"""Run benchmark suites and write their tables into the docs."""

import argparse
import os
import pkgutil
from importlib import import_module
from pathlib import Path

from benchmarks import suites

# These pin OpenBLAS to slow kernels, and are read when NumPy loads.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

if __name__ == "__main__":
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
    arguments = parser.parse_args()
    for name in arguments.suites or names:
        # `suite.part` runs one function of a suite.
        suite, _, part = name.partition(".")
        getattr(import_module(f"benchmarks.suites.{suite}"), part or "run")(arguments.data)
