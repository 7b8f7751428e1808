"""The stored types of Chipclass and the other models of filtered support edges."""

from typing import Any

import numpy as np

from marginkit.storage.schema import fields as f


def _check_support_edges(record: Any, path: str, sizes: f.Sizes) -> None:
    """A run is its end in `edges`, its two classes, and its bounds in the threshold grid."""
    runs, path = record.runs, f"{path}.runs"
    _require_partition(np.r_[0, runs[:, 0]], sizes["edges"], path)
    f.require(runs[:, 1:3] < sizes.get("classes", np.inf), path, "hold valid class indices")
    size, starts, stops = sizes.get("grid", 1), runs[:, 3::2], runs[:, 4::2]
    f.require((starts < stops) & (stops <= size), path, f"hold ranges in a grid of size {size}")


def _check_search(model: Any, path: str, _: f.Sizes) -> None:
    is_averaged = model.grid_model_ is not None and model.grid_weights_ is not None
    is_valid = is_averaged or hasattr(model, "voting_edges_")
    f.require(is_valid, f"{path}.voting_edges_", "be set unless the model is an average")


def _check_mixture(model: Any, path: str, sizes: f.Sizes) -> None:
    path = f"{path}.class_starts_"
    f.bind_shape(model.class_starts_.shape, str(sizes["classes"] + 1), path, sizes)
    _require_partition(model.class_starts_, sizes["components"], path)


def _require_partition(offsets: Any, total: int, path: str) -> None:
    is_valid = offsets[0] == 0 and offsets[-1] == total and (np.diff(offsets) >= 0).all()
    f.require(is_valid, path, f"hold non-decreasing offsets from 0 to {total}")


_FILTER = {
    **f.CLASSIFIER,
    "quality_": f.floats("samples"),
    "thresholds_": f.floats("classes"),
    "sample_indices_": f.indices("_", into="samples"),
}

_VOTING = {
    **_FILTER,
    "support_edges_": f.indices("_ 2", into="samples"),
    "margin_": f.NUMBER,
    "voting_edges_": f.training_rows(f.nested("SupportEdges", "features classes")),
    "class_counts_": f.floats("classes"),
}

GabrielFilter = f.StoredType(f.parameters("h sigma n_jobs"), _FILTER)
ChipClassifier = f.StoredType(f.parameters("h sigma gating n_jobs"), _VOTING)
ChipClassifierCV = f.StoredType(
    f.parameters(
        "hs sigma cv scoring random_state n_jobs", average=False, gating="tanh", max_edges=None
    ),
    _VOTING,
    f.HELD_OUT,
    hs_=f.floats("classes thresholds"),
    cv_scores_=f.floats("grid_rows thresholds"),
    cv_margins_=f.floats("grid_rows thresholds"),
    h_=f.collection(dict, f.NUMBER, "classes"),
    voting_edges_=f.optional(_VOTING["voting_edges_"]),
    grid_weights_=f.optional(f.nullable(f.floats("grid grid")), None),
    grid_model_=f.training_rows(
        f.optional(f.nullable(f.nested("GridModel", "features classes grid")), None)
    ),
    check=_check_search,
)
GridModel = f.StoredType(
    class_counts=f.floats("grid grid classes"),
    margins=f.floats("grid grid"),
    support=f.nested("SupportEdges", "features classes grid"),
    module="marginkit.graph.grid",
)
SSVClassifier = f.StoredType(
    f.parameters("units h sigma class_weight n_jobs"),
    _FILTER,
    centers_=f.training_rows(f.floats("centers features")),
    widths_=f.floats("centers"),
    log_counts_=f.floats("centers"),
    coef_=f.floats("centers classes"),
    calibration_=f.CALIBRATION,
)
GabrielMixtureClassifier = f.StoredType(
    f.parameters("h sigma n_jobs"),
    _FILTER,
    centers_=f.training_rows(f.floats("centers features")),
    components_=f.indices("components", into="centers"),
    widths_=f.floats("components"),
    log_peak_densities_=f.floats("components"),
    class_starts_=f.indices("_"),
    log_priors_=f.floats("classes"),
    check=_check_mixture,
)
SupportEdges = f.StoredType(
    endpoints=f.floats("endpoints features"),
    scale=f.NUMBER,
    edges=f.indices("edges 2", into="endpoints", dtype=np.uint32),
    squared_lengths=f.floats("edges"),
    weights=f.floats("edges"),
    runs=f.indices("_ 7"),
    module="marginkit.graph.vote",
    check=_check_support_edges,
)
