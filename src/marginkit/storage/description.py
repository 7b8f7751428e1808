"""The description of a model file."""

from pathlib import Path
from typing import Any

from marginkit.core.wrappers import unwrap_classifier
from marginkit.inspection.encoded_model import get_encoder
from marginkit.metrics.scores import Estimate
from marginkit.runtime.archives import read_archive, read_format_version
from marginkit.storage import FORMAT_VERSION, load
from marginkit.storage.serialization import Serializer
from marginkit.workflow.batches import get_schema
from marginkit.workflow.decisions import DecisionPolicy
from marginkit.workflow.metadata import get_metadata


def describe_model_file(path: Path) -> dict[str, Any]:
    """Return the fields of ``marginkit inspect MODEL --json``."""
    model, archive = load(path), read_archive(path, "model", FORMAT_VERSION)
    metadata, is_classifier = get_metadata(model), hasattr(model, "classes_")
    importances = metadata.column_summary.importances if metadata.column_summary else {}
    policy = DecisionPolicy(model) if is_classifier else None
    scores = metadata.training_scores or {}
    return {
        "file": path,
        "bytes": path.stat().st_size,
        "format": read_format_version(path),
        "written_by": archive.content.get("written_by"),
        "model": metadata.model_name,
        "estimator": type(unwrap_classifier(model)).__name__,
        "target": metadata.target,
        "classes": model.classes_.tolist() if is_classifier else [],
        "positive": policy.positive if policy and policy.has_rule else None,
        "threshold": None,
        "operating_point": None,
        "training_scores": {key: Estimate(*values) for key, values in scores.items()},
        "columns": [
            {"name": column.name, "kind": column.kind, "importance": importances.get(column.name)}
            for column in get_schema(model)
        ],
        "reveals": _list_disclosures(model),
    } | (policy.to_dict() if policy else {})


def _list_disclosures(model: Any) -> list[str]:
    (serializer := Serializer()).serialize(model, "model")
    metadata, encoder = get_metadata(model), get_encoder(model)
    disclosures = {
        "training rows: protect the file like the training data": serializer.training_row_paths,
        "the ids or numbers of the training rows": metadata.row_names is not None,
        "column names, categories and summary statistics": encoder,
        "hashes of words and levels, with which a guessed one can be checked": any(
            column.is_hashed for column in getattr(encoder, "columns_", ())
        ),
        "a histogram of held-out probabilities": getattr(model, "held_out_summary_", None),
        "hashes of training rows": metadata.row_hashes is not None,
        "the fitted parameters": True,
    }
    return [text for text, applies in disclosures.items() if applies]
