"""Model selection on files: the inputs of `compare`, `recommend` and a knowledge base."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from marginkit.automl.knowledge import KnowledgeBase
from marginkit.runtime.progress import track_progress
from marginkit.workflow.dataset import Dataset
from marginkit.workflow.diagnostics import Diagnostics
from marginkit.workflow.loading import load_dataset


def get_features(dataset: Dataset, declared_kinds: Mapping[str, str]) -> pd.DataFrame:
    """Return `X`, without column names if kinds were declared, so that none is taken for an id."""
    return dataset.X.set_axis(range(dataset.X.shape[1]), axis=1) if declared_kinds else dataset.X


def name_tables(paths: Sequence[Path]) -> dict[str, Path]:
    """Key tables by file name, or by path if two file names are equal."""
    seen: set[Path] = set()
    for path in paths:
        if path.resolve() in seen:
            raise ValueError(f"{path} is given twice, and would count twice. Give it once.")
        seen.add(path.resolve())
    by_name = {path.name: path for path in paths}
    return by_name if len(by_name) == len(paths) else {str(path): path for path in paths}


def find_table_files(directory: Path, checkpoint: Path | None) -> dict[str, Path]:
    """Return the files that may be tables, keyed by their path relative to `directory`."""
    if not directory.is_dir():
        raise ValueError(f"{directory} is not a directory. Name the one that holds the tables.")
    files = {
        path.relative_to(directory).as_posix(): path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and not (checkpoint and path.resolve().is_relative_to(checkpoint.resolve()))
        and not _is_knowledge_base(path)
    }
    if not files:
        raise ValueError(f"{directory} holds no table. Put a file for each table in it.")
    return files


def iter_tables(
    files: Mapping[str, Path], target: str, kinds: Mapping[str, str], **options: Any
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield each readable table's name and `(X, y, groups)`, and report the other files."""
    diagnostics = Diagnostics()
    for name, path in track_progress(files.items(), "Reading", len(files)):
        try:
            dataset = load_dataset(path, target, kinds=kinds, **options)
        except (ValueError, OSError) as error:
            diagnostics.add("skipped_file", f"Skipping a file. {error}")
        else:
            yield name, (get_features(dataset, kinds), dataset.y, dataset.split_groups)


def _is_knowledge_base(path: Path) -> bool:
    """Return whether the file is an earlier output, which may lie among the tables."""
    try:
        KnowledgeBase.load(path)
    except ValueError, OSError:
        return False
    return True
