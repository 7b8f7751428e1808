import re
from pathlib import Path

import pytest

import marginkit

LAYERS = [
    "runtime",
    "core",
    "metrics",
    "tables",
    "graph",
    "classifiers",
    "inspection",
    "evaluation",
    "geometry",
    "automl",
    "workflow",
    "storage",
    "report",
    "cli",
]


@pytest.mark.parametrize("package", LAYERS)
def test_package_imports_only_lower_layers(package):
    files = (Path(marginkit.__file__).parent / package).rglob("*.py")
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    imported = set(
        re.findall(r"^ *(?:lazy )?(?:from|import) marginkit\.(\w+)", source, re.MULTILINE)
    )
    assert imported
    assert imported <= set(LAYERS[: LAYERS.index(package) + 1])
