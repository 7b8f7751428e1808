"""Inspection: how a file is read, and how each of its columns would be used."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marginkit.core.targets import check_target
from marginkit.runtime.memory import TooLargeError
from marginkit.tables import (
    FileDialect,
    Reading,
    describe_columns,
    detect_format,
    load_table,
    read_sparse,
)
from marginkit.workflow.diagnostics import Diagnostics, add_path_to_errors
from marginkit.workflow.labels import get_labeled_mask
from marginkit.workflow.sources import resolve_column_names


def inspect_table(
    path: Path, target: str | None, kinds: Mapping[str, str], **options: Any
) -> dict[str, Any]:
    """Return the fields of ``marginkit inspect --json``."""
    reading, diagnostics = Reading(**options), Diagnostics()
    result: dict[str, Any] = {"file": path, "target": None, "classes": None, "columns": []}
    with add_path_to_errors(path):
        try:
            frame, dialect, messages = load_table(
                path, reading, text_columns=[target] if target else [], kinds=kinds
            )
        except TooLargeError as error:
            if detect_format(path, reading) != "libsvm":
                raise
            shape = read_sparse(path, reading)[0].shape
            dialect, messages = FileDialect("libsvm"), [str(error)]
        else:
            shape = frame.shape
            if target:
                (target,) = resolve_column_names(frame, [target])
                frame = frame[get_labeled_mask(frame[target], diagnostics)]
                result |= {"target": target, "classes": frame[target].value_counts().to_dict()}
                try:
                    check_target(frame[target])
                except ValueError as error:
                    diagnostics.add("invalid_target", f"fit would reject this table. {error}")
            result["columns"] = describe_columns(frame, kinds, target)
    diagnostics.add_read_notes(messages)
    return result | {
        "rows": shape[0],
        "n_columns": shape[1],
        "reading": {name: value for name, value in dialect._asdict().items() if name != "names"},
        "notes": diagnostics.get_messages("info"),
    }
