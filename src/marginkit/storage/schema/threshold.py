"""The stored types of `ThresholdClassifier` and calibration."""

from typing import Any

import numpy as np

from marginkit.storage.schema import fields as f


def _check_positive_class(model: Any, path: str, sizes: f.Sizes) -> None:
    f.require(model.positive_ in model.classes_.tolist(), f"{path}.positive_", "be one of classes_")


ThresholdClassifier = f.StoredType(
    f.parameters("estimator optimize min_recall min_precision costs positive cv"),
    f.parameters("random_state", confidence=0.9, noise=None),
    f.CLASSES,
    estimator_=f.nested(None, "classes"),
    positive_=f.ANY,
    calibration_=f.CALIBRATION,
    class_weights_=f.floats("classes"),
    threshold_=f.nullable(f.NUMBER),
    lower_bound_=f.optional(f.nullable(f.NUMBER), None),
    noise_rate_=f.optional(f.NUMBER, 0.0),
    held_out_summary_=f.optional(f.nullable(f.nested("HeldOutSummary", "classes")), None),
    card_=f.optional(f.nested("ModelMetadata", "classes")),
    check=_check_positive_class,
)
HeldOutSummary = f.StoredType(
    class_indices=f.indices("bins", into="classes"),
    bin_indices=f.array(np.int64, "bins"),
    weights=f.floats("bins 2"),
    bin_widths=f.floats("classes"),
    priors=f.floats("classes"),
    n_effective=f.floats("classes"),
    n_effective_total=f.NUMBER,
    module="marginkit.classifiers.held_out_summary",
)
Calibration = f.StoredType(
    slope=f.NUMBER, offsets=f.floats("classes"), module="marginkit.core.calibration"
)
