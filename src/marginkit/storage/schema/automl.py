"""The stored types of `AutoClassifier` and its knowledge base."""

from typing import Any

import pandas as pd

from marginkit.storage.schema import fields as f


def _check_knowledge(knowledge: Any, path: str, sizes: f.Sizes) -> None:
    for name in ("tables", "summaries", "scores"):
        f.bind_shape(getattr(knowledge, name).shape, "tables _", f"{path}.{name}", sizes)


_MEMBER = f.nested(None, "classes samples", features="encoded")

AutoClassifier = f.StoredType(
    f.parameters(
        "knowledge budget time_limit kinds class_weight random_state n_jobs", noise="none"
    ),
    f.CLASSIFIER,
    encoder_=f.nested("TableEncoder", "features encoded"),
    held_out_proba_=f.unsaved(f.floats("input_samples classes")),
    training_indices_=f.indices("samples", into="input_samples"),
    members_=f.collection(dict, _MEMBER, "members"),
    entity_offsets_=f.optional(f.nullable(f.nested("LevelTable", values="classes")), None),
    blend_=f.nested("Blend", "members classes"),
    feature_importances_=f.floats("_"),  # by input column; in format 1, by encoded feature
    transient=("importance_sample_",),
    noise_rate_=f.optional(f.NUMBER, 0.0),
    leaderboard_=f.instance(pd.DataFrame),
)
Blend = f.StoredType(
    weights=f.floats("members"),
    floor=f.NUMBER,
    calibration=f.CALIBRATION,
    module="marginkit.automl.blending",
)
KnowledgeBase = f.StoredType(
    f.repeat("tables summaries scores", f.instance(pd.DataFrame)), check=_check_knowledge
)
